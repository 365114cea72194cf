# Whatever is not granted here is denied. After an edit, run `reach apply`.

users:
  alice:
    send: [stock.check]
    tools: [inventory.query, order.create]
  bob: {}

agents:
  analyst:
    run: python analyst.py
    subscribes: [stock.check]
    send: [stock.low]
    tools: [inventory.query]
  buyer:
    run: python buyer.py
    subscribes: [stock.low]
    tools: [order.create]
  shop:  # stands in for your own system; remove it once the tools point there
    run: python shop.py SHOP_PORT

tools:
  inventory.query:
    description: Stock on hand for one SKU.
    parameters:
      type: object
      required: [sku]
      properties:
        sku: {type: string, pattern: '^[A-Z]\d{3}$'}
    http:
      method: GET
      url: http://127.0.0.1:SHOP_PORT/stock/{sku}
  order.create:
    description: Place a purchase order.
    parameters:
      type: object
      required: [sku, quantity]
      properties:
        sku: {type: string}
        quantity: {type: integer, minimum: 1}
    http:
      method: POST
      url: http://127.0.0.1:SHOP_PORT/orders
    # Ask about B002 to see one wait; then `reach approvals --as bob` and `reach approve ID --as bob`.
    approval: {approvers: [bob], when: args.quantity > 100}
