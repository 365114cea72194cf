"""The SDK: `Agent` handles messages, and `connect` acts from any program."""

from reachbus.agents.agent import Agent
from reachbus.agents.client import Client, connect
from reachbus.agents.context import Context
from reachbus.agents.results import Broadcast, Job, Outcome
from reachbus.bus.errors import ReachError
from reachbus.bus.notification import Receipt, Table

__all__ = [
    "Agent",
    "Broadcast",
    "Client",
    "Context",
    "Job",
    "Outcome",
    "ReachError",
    "Receipt",
    "Table",
    "connect",
]
