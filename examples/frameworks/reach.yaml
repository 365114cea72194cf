# Two agents of other frameworks. They hold a model's key, and no key of the shop's.
users:
  alice: {send: ["ask.*"], delegates: {tools: ["*"]}}
  bob: {}

x-model: &model
  MODEL: ${MODEL}
  OPENAI_BASE_URL: ${OPENAI_BASE_URL}
  OPENAI_API_KEY: ${OPENAI_API_KEY}
  OPENAI_AGENTS_DISABLE_TRACING: true
  LANGSMITH_TRACING: false

agents:
  openai:
    run: python with_openai_agents.py
    env: *model
    subscribes: [ask.openai]
    tools: [stock_query, order_create]
  langgraph:
    run: python with_langgraph.py
    env: *model
    subscribes: [ask.langgraph]
    tools: [stock_query, order_create]

# Models take only letters, digits, `_` and `-` in a tool's name.
tools:
  stock_query:
    description: Stock on hand for one SKU.
    parameters: {type: object, required: [sku], properties: {sku: {type: string}}}
    http: {method: GET, url: "${SHOP_URL}/stock/{sku}"}
  order_create:
    description: Place a purchase order.
    parameters:
      type: object
      required: [sku, quantity]
      properties: {sku: {type: string}, quantity: {type: integer}}
    http: {method: POST, url: "${SHOP_URL}/orders"}
    approval: {approvers: [bob], when: args.quantity > 100}
