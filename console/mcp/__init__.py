"""MCP: a principal's tools, over HTTP or standard input and output."""
