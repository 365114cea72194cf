"""The broker's accounts.

NATS does not check reply subjects, so within one account a client could have JetStream write to,
or delete, any stream. Each principal therefore has an account to itself. The streams live in HUB,
which lends each account only the subjects of its own outbox, inbox and results.
"""

from collections.abc import Mapping
from typing import Any

from reachbus.bus import subjects
from reachbus.bus.limits import MAX_BROKER_MESSAGE
from reachbus.config.model import Config
from reachbus.identity.keys import HUB, principals, public_key

_HUB_ACCOUNT = "HUB"


def broker_settings(config: Config, seeds: Mapping[str, str]) -> dict[str, Any]:
    """The part of nats-server's configuration that is the same on every node. It has no secret."""
    exports: list[dict[str, Any]] = []
    hub = {"jetstream": "enabled", "users": [{"nkey": public_key(seeds[HUB])}], "exports": exports}
    accounts: dict[str, Any] = {_HUB_ACCOUNT: hub}
    for name, has_inbox in principals(config).items():
        account, results = f"P_{name}", subjects.results(name, "*")
        # Each subject that it may publish to, and how many replies may come back.
        services = {subjects.outbox(name): "singleton"}
        if has_inbox:
            inbox = subjects.inbox_stream(name)
            services |= {subjects.pull(inbox): "stream", subjects.acks(inbox): "singleton"}
        exports.append({"stream": results, "accounts": [account]})
        imports = [{"stream": {"account": _HUB_ACCOUNT, "subject": results}}]
        for subject, replies in services.items():
            exports.append({"service": subject, "accounts": [account], "response_type": replies})
            imports.append({"service": {"account": _HUB_ACCOUNT, "subject": subject}})
        permissions = {
            "publish": {"allow": list(services)},
            "subscribe": {"allow": ["_INBOX.>", results]},
        }
        user = {"nkey": public_key(seeds[name]), "permissions": permissions}
        accounts[account] = {"users": [user], "imports": imports}
    return {"max_payload": MAX_BROKER_MESSAGE, "accounts": accounts}
