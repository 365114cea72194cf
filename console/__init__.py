"""HTTP API, web pages, MCP endpoint and callbacks from outside."""
