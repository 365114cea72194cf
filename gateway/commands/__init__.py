"""Commands inspect and steer. Each is a function `(caller, params)` in this folder.

To add one, decorate it with `command` and list its module below.
"""

from reachbus.gateway.commands import (
    actions,
    agents,
    approvals,
    audit,
    callbacks,
    console,
    contests,
    tasks,
    tools,
)
from reachbus.gateway.commands.dispatch import accept

__all__ = [
    "accept",
    "actions",
    "agents",
    "approvals",
    "audit",
    "callbacks",
    "console",
    "contests",
    "tasks",
    "tools",
]
