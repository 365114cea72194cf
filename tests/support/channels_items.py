"""Short ways to write what the gateway hands to a channel."""

from reachbus.adapters.channels.message import Card, Item
from reachbus.bus.notification import Notification

TRACE = "0123456789abcdef0123456789abcdef"
PAGE = "https://reach.example.com/approvals/a1"


def item(text="Stock is low.", *, files=(), chain=("analyst", "buyer"), trace=TRACE, **said):
    extra = {name: said.pop(name) for name in ("tool", "result", "card") if name in said}
    return Item("n1", Notification(text, **said), trace, "alice", list(chain), list(files), **extra)


def approval(args=None, url=PAGE):
    args = args or {"sku": "A001", "quantity": 500}
    card = Card("a1", "Place a purchase order.", "order.create", args, 1700000000, url, ["bob"])
    return item("", card=card, priority="approval")
