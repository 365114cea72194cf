"""An agent that carries out requests in plain words. It uses only the SDK, and so its grants.

`parse` is for anyone who turns a model's output into actions. It needs no extra.
"""

from reachbus.agents.planner.parser import (
    ApprovalRequest,
    ChannelMessage,
    Move,
    ParseError,
    ToolCall,
    parse,
)

__all__ = ["ApprovalRequest", "ChannelMessage", "Move", "ParseError", "ToolCall", "parse"]
