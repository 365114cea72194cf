users:
  alice: {send: [stock.check, stock.report, price.review], tools: ["*"], channels: ["*"]}
  bob: {}

agents:
  analyst:
    run: python -m reachbus.infra.demo.cast analyst
    subscribes: [stock.check]
    send: [stock.low]
    tools: [inventory.query]
  sourcing:
    run: python -m reachbus.infra.demo.cast sourcing
    subscribes: [stock.low]
    send: [quote.request, order.plan]
  northwind:
    run: python -m reachbus.infra.demo.cast northwind
    subscribes: [quote.request]
    tools: [quote.get]
  southgate:
    run: python -m reachbus.infra.demo.cast southgate
    subscribes: [quote.request]
    tools: [quote.get]
  thrifty:
    run: python -m reachbus.infra.demo.cast thrifty
    subscribes: [order.plan]
    tools: [order.create]
    channels: [purchasing]
  speedy:
    run: python -m reachbus.infra.demo.cast speedy
    subscribes: [order.plan]
    tools: [order.create]
    channels: [purchasing]
  reporter:
    run: python -m reachbus.infra.demo.cast reporter
    subscribes: [stock.report]
    tools: [inventory.query]
  pricer:
    run: python -m reachbus.infra.demo.cast pricer
    subscribes: [price.review]
    send: [price.match]
  matcher:
    run: python -m reachbus.infra.demo.cast matcher
    subscribes: [price.match]
    send: [price.review]

tools:
  inventory.query:
    description: Stock on hand for one SKU.
    parameters: {type: object, required: [sku], properties: {sku: {type: string}}}
    http: {method: GET, url: "${DEMO_SHOP}/stock/{sku}"}
  quote.get:
    description: A supplier's price and lead time.
    http: {method: GET, url: "${DEMO_SHOP}/quotes/{supplier}"}
  order.create:
    description: Place a purchase order.
    parameters:
      type: object
      required: [sku, supplier, quantity]
      properties:
        sku: {type: string}
        supplier: {type: string}
        quantity: {type: integer, minimum: 1}
    http:
      method: POST
      url: ${DEMO_SHOP}/orders
      headers: {Authorization: "Bearer ${DEMO_SHOP_TOKEN}"}
    approval: {approvers: [bob], when: args.quantity > 25, channel: approvals}

channels:
  purchasing:
    webhook: {url: "${DEMO_SHOP}/purchasing"}
  approvals:
    wecom: {url: "${DEMO_SHOP}/chat"}

contests:
  restock: {tools: [order.create], key: [sku], policy: score, window: 20s, expect: [thrifty, speedy]}

loops: {feedback: 4}
