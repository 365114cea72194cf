"""A small shop with its console, for the tests of the API, MCP and the pages."""

import asyncio
import contextlib
import re
import threading
import time
from datetime import UTC, datetime

import httpx
from standardwebhooks import Webhook

from reachbus.agents import Agent
from reachbus.infra import logins
from support.stack import Stack

SECRET = "whsec_c2hvcC1zZWNyZXQtc2hvcC1zZWNyZXQ="


def shop(target):
    order = {
        "description": "Place a purchase order.",
        "parameters": {
            "type": "object",
            "required": ["sku"],
            "properties": {"sku": {"type": "string"}},
        },
        "undo": {"tool": "order.cancel", "args": {"sku": "args.sku"}},
    }
    tools = {
        "customer.get": {"description": "A customer's record.", "idempotent": True},
        "refund.issue": {
            "description": "Pay money back to a customer.",
            "approval": {"approvers": ["bob"], "channel": "ops"},
        },
        "order.create": order,
        "order.cancel": {"description": "Withdraw a purchase order."},
        "price.set": {"description": "Set the price of one SKU."},
        "flaky": {"description": "An old system.", "idempotent": True, "breaker": {"failures": 1}},
        "shelf.assign": {"description": "Give a shelf to one product."},
        "report.build": {
            "description": "Build a report, which takes a while.",
            "job": {"callback": {"secret": "${SECRET}", "sources": ["127.0.0.1"]}},
            "http": {"callback_field": "callback"},
        },
    }
    everything = {"send": ["*"], "tools": ["*"], "channels": ["*"]}
    return {
        "users": {
            "alice": everything | {"login": "alice@example.com"},
            "bob": {},
            "carol": {"tools": ["customer.get", "shelf.assign"]},
            "helpdesk": {"send": ["ticket.*"]},
            "olga": {"roles": ["operator"]},
            "aud": {"roles": ["auditor"]},
        },
        "agents": {
            "triage": {
                "subscribes": ["ticket.*"],
                "send": ["refund.wanted"],
                "tools": ["customer.get"],
            },
            "refunder": {
                "subscribes": ["refund.wanted"],
                "tools": ["refund.issue"],
                "channels": ["customers"],
            },
            "pricer": {"subscribes": ["price.*"], "send": ["match.*"], "tools": ["price.set"]},
            "matcher": {
                "subscribes": ["price.bid", "match.*"],
                "send": ["price.*"],
                "tools": ["price.set"],
            },
            "helper": {"planner": {"model": "none", "url": target.url("model")}, "replicas": 0},
        },
        "tools": target.tools(**tools),
        "channels": target.channels("customers", "ops"),
        "contests": {
            "price": {
                "tools": ["price.set"],
                "key": ["sku"],
                "expect": ["pricer", "matcher"],
                "window": 60,
            },
            "shelf": {
                "tools": ["shelf.assign"],
                "policy": "person",
                "deciders": ["bob"],
                "window": 0.2,
                "key": ["shelf"],
            },
        },
        "inbound": {"tickets": {"user": "helpdesk", "topic": "ticket.seen", "secret": "${SECRET}"}},
        "schedules": {
            "leap-day": {"cron": "0 9 29 2 *", "user": "alice", "topic": "ticket.seen", "body": {}}
        },
        "loops": {"feedback": 2},
    }


class Cast:
    """The shop's agents, in a thread of the test's own process."""

    def __init__(self):
        self.seen = []
        self.broken = True
        names = ("triage", "refunder", "pricer", "matcher", "helper")
        self.agents = {name: Agent(grace=0) for name in names}
        triage, refunder, pricer, matcher, helper = self.agents.values()

        @triage.on("ticket.new")
        async def look_up(ctx, body):
            customer = await ctx.call("customer.get", {"id": body["customer"]})
            await ctx.note("The parcel is late, so a refund is due.")
            return await ctx.relay("refund.wanted", customer)

        @triage.on("ticket.seen")
        async def see(ctx, body):
            self.seen.append((ctx.user, body))
            return body

        @triage.on("ticket.odd")
        async def stumble(ctx, body):
            if self.broken:
                raise KeyError("postcode")
            self.seen.append((ctx.user, body))

        @refunder.on("refund.wanted")
        async def refund(ctx, body):
            await ctx.call("refund.issue", {"customer": body["name"], "amount": 48.5})
            await ctx.notify("customers", f"Dear {body['name']}, your refund is on its way.")
            return ctx.trace_id

        @pricer.on("price.review")
        async def undercut(ctx, body):
            return await ctx.relay("match.price", {"price": body["price"] - 1})

        @matcher.on("match.price")
        async def match(ctx, body):
            return await ctx.relay("price.review", {"price": body["price"] - 1})

        def bid(price, score, reason):
            async def propose(ctx, body):
                args = {"sku": body["sku"], "price": price}
                return (await ctx.propose("price.set", args, score=score, reason=reason)).won

            return propose

        pricer.on("price.bid")(bid(19.9, 0.8, "Stock is high."))
        matcher.on("price.bid")(bid(21.5, 0.6, "It matches the market."))

        @helper.on("task.helper")
        async def carry_out(ctx, body):
            return {"answer": f"Done: {body['request']}"}

    @contextlib.contextmanager
    def playing(self, stack):
        async def play():
            async with contextlib.AsyncExitStack() as served:
                for name, agent in self.agents.items():
                    await served.enter_async_context(stack.serve(name, agent))
                await asyncio.to_thread(over.wait)

        over, thread = threading.Event(), threading.Thread(target=lambda: asyncio.run(play()))
        thread.start()
        try:
            yield self
        finally:
            over.set()
            thread.join()


class Console(Stack):
    def __init__(self, config, **options):
        super().__init__(config, **{"env": {"SECRET": SECRET}} | options)
        self._tokens = {}

    @property
    def url(self):
        return self.status()["console_url"]

    async def token(self, name):
        if name not in self._tokens:
            self._tokens[name], _ = await logins.bearer_token(self.project, name, 3600)
        return self._tokens[name]

    def http(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.AsyncClient(base_url=self.url, headers=headers, timeout=90, trust_env=False)

    async def api(self, name, method, path, json=None, key=None, **params):
        async with self.http(await self.token(name)) as client:
            headers = {"Idempotency-Key": key} if key else {}
            query = params or None
            return await client.request(
                method, f"/api{path}", json=json, params=query, headers=headers
            )

    async def login_link(self, name):
        return await logins.login_link(self.project, name)

    @contextlib.asynccontextmanager
    async def visit(self, name):
        """A client with a session. Its `csrf` is what the session's forms carry."""
        async with self.http() as client:
            await client.get(await self.login_link(name))
            client.csrf = re.search(
                r'name="csrf" value="(\w+)"', (await client.get("/search")).text
            )[1]
            yield client


def signed(id, body, secret=SECRET, age=0):
    """Headers as the Standard Webhooks library makes them."""
    then = int(time.time() - age)
    signature = Webhook(secret).sign(id, datetime.fromtimestamp(then, UTC), body)
    return {"webhook-id": id, "webhook-timestamp": str(then), "webhook-signature": signature}
