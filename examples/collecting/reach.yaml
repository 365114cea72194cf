# Each weekday, a supplier's price list becomes a spreadsheet in the buyers' mail.
users:
  alice:
    send: [prices.collect]
    delegates: {tools: [catalogue.page, sheet.export], channels: [buyers]}

agents:
  collector:
    run: python collector.py
    subscribes: [prices.collect]
    tools: [catalogue.page, sheet.export]
    channels: [buyers]

schedules:
  morning: {cron: "0 8 * * 1-5", timezone: Asia/Shanghai, user: alice, topic: prices.collect}

tools:
  catalogue.page:
    description: One page of the supplier's price list.
    parameters:
      type: object
      required: [page]
      properties: {page: {type: integer, minimum: 1}}
    browser:
      url: ${SUPPLIER_URL}/items?page={page}
      extract:
        items: {table: "#items"}
        next: {texts: "a[rel=next]"}
    rate: 2/s
  sheet.export:
    files: export

channels:
  buyers:
    email: {url: "${SMTP_URL}", from: reach@example.com, to: buyers@example.com}
    rate: 10/h
