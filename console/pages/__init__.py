"""The web pages. Each is rendered here, from the gateway's answers to the visitor's commands."""

from reachbus.console.pages import approvals, contests, login, overview, repairs, traces, work
from reachbus.console.pages.rendering import assets, error_page

ROUTERS = [
    assets,
    *(part.router for part in (login, overview, traces, approvals, contests, work, repairs)),
]

__all__ = ["ROUTERS", "error_page"]
