"""HTTP tools."""

from reachbus.adapters.tools.http.tool import HttpTool

__all__ = ["HttpTool"]
