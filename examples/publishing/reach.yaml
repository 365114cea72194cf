# Each Monday, once the editor agrees, one post goes to three platforms.
users:
  marketing:
    send: [post.due]
    delegates: {tools: ["blog.post*", forum.post, feed.post], channels: [editors]}
  editor: {}

agents:
  publisher:
    run: python publisher.py
    subscribes: [post.due]
    tools: ["blog.post*", forum.post, feed.post]
    channels: [editors]

schedules:
  weekly:
    cron: "0 9 * * 1"
    timezone: Asia/Shanghai
    user: marketing
    topic: post.due
    body: {title: 新品上架, text: The new kettles are in.}

x-post: &post
  type: object
  required: [title, text]
  properties:
    title: {type: string, maxLength: 100}
    text: {type: string, maxLength: 2000}
  additionalProperties: false

x-login: &login
  url: ${PLATFORMS_URL}/login
  steps:
    - {fill: "[name=password]", value: "${PLATFORMS_SECRET}"}
    - {click: button}
  ready: "#logged-in"

x-steps: &steps
  - {fill: "[name=title]", value: "{title}"}
  - {fill: "[name=text]", value: "{text}"}
  - {click: button}

tools:
  # An API with a token. Its word is not taken for it: the post must show in a search.
  blog.post:
    description: Publish on the blog.
    parameters: *post
    http:
      method: POST
      url: ${PLATFORMS_URL}/api/blog
      auth: {bearer: "${PLATFORMS_SECRET}"}
    read_back:
      tool: blog.find
      args: {title: args.title}
      found: size(result) > 0
      confirm: true
  blog.find:
    description: The blog's posts with this title.
    parameters: {type: object, required: [title], properties: {title: {type: string}}}
    http: {method: GET, url: "${PLATFORMS_URL}/api/blog"}

  # The fallback route to the blog.
  blog.post_by_form:
    description: Publish on the blog through its web form.
    parameters: *post
    browser:
      url: ${PLATFORMS_URL}/blog/new
      login: *login
      steps: *steps
      confirm: {path: /blog/new, success: status == 201}

  # No API at all.
  forum.post:
    description: Start a thread on the forum.
    parameters: *post
    browser:
      url: ${PLATFORMS_URL}/forum/new
      login: *login
      steps: *steps
      confirm: {path: /forum/new, success: status == 201}

  # One post a second. If others have used that up, the gateway honours Retry-After.
  feed.post:
    description: Post to the feed.
    parameters: *post
    http: {method: POST, url: "${PLATFORMS_URL}/api/feed"}
    rate: 1/s

channels:
  editors:
    webhook: {url: "${PLATFORMS_URL}/editors"}
    rate: 20/min
alerts: editors
