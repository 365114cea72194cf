"""Runs the demo. Every fact that it prints is read from the running system."""

import asyncio
import contextlib
import json
import shlex
import tempfile
import textwrap
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from reachbus.agents import Client, ReachError, connect
from reachbus.infra.cli.audit import whole_trace
from reachbus.infra.demo.shop import Shop
from reachbus.infra.logins import login_link
from reachbus.infra.project import Project
from reachbus.infra.terminal import safe
from reachbus.infra.trace_tree import draw_trace
from reachbus.infra.up import running

_PATIENCE = 120


async def tell(keep: bool = False) -> None:
    with tempfile.TemporaryDirectory(prefix="reach-demo-") as folder:
        project = Project(Path(folder, "reach.yaml"))
        project.file.write_bytes(Path(__file__).with_name("reach.yaml").read_bytes())
        try:
            async with asyncio.timeout(_PATIENCE) as patience, Shop() as shop:
                Path(folder, ".env").write_text(
                    f"DEMO_SHOP={shop.url}\nDEMO_SHOP_TOKEN={shop.token}\n"
                )
                async with (
                    running(project) as up,
                    connect(project.credential_file("alice")) as alice,
                    connect(project.credential_file("bob")) as bob,
                ):
                    names = [process["name"] for process in (await up.status())["processes"]]
                    _say(f"{len(names)} processes are running: {', '.join(names)}")
                    await _restock(alice, bob, shop)
                    await _overstep(alice, shop)
                    await _loop(alice)
                    if keep:
                        patience.reschedule(None)
                        await _stay_open(project, alice)
        except TimeoutError:
            raise ReachError("timeout", f"The demo was not done after {_PATIENCE} s.") from None


async def _restock(alice: Client, bob: Client, shop: Shop) -> None:
    _heading("1. alice asks about SKU A001")
    asking = asyncio.ensure_future(alice.ask("stock.check", {"sku": "A001"}))
    while not asking.done():
        for waiting in await bob.command("approvals") if shop.chat else ():
            _say(f"A card arrives in the team's chat:\n{textwrap.indent(shop.chat.pop(), '  | ')}")
            chain = " -> ".join([waiting["user"], *waiting["chain"], waiting["tool"]])
            await bob.command("approve", id=waiting["id"])
            _say(f"bob approves {chain} {json.dumps(waiting['args'])}")
        await asyncio.wait([asking], timeout=0.1)
    answer = asking.result()
    stock = answer["stock"]
    _say(f"Stock was {stock['count']}, against a safety line of {stock['minimum']}.")
    for supplier, quote in sorted(answer["quotes"].items()):
        _say(f"{supplier} quoted {quote['price']:.2f} each, in {quote['days']} days.")
    for buyer, plan in sorted(answer["plans"].items()):
        order, verdict = plan["order"], "won" if plan["won"] else "lost"
        proposal = f"{order['quantity']} from {order['supplier']} with a score of {plan['score']}"
        _say(f"{buyer} proposed {proposal}, and {verdict}.")
    _say(f"The arbiter's reason: {plan['reason']}")
    _say(f"The shop received {json.dumps(shop.orders)}")
    _say(f"Purchasing was told: {', '.join(notice['data']['text'] for notice in shop.notices)}")
    if len(shop.orders) != 1 or len(shop.notices) != 1:
        raise ReachError("failed", "The shop should have had one order and one notice.")
    await _show_trace(alice, answer["trace_id"], lambda event: event.get("result") == answer)


async def _overstep(alice: Client, shop: Shop) -> None:
    _heading("2. A read-only agent tries to order")
    error = await _refusal(alice.ask("stock.report", {"sku": "A001"}))
    _say(f"{error}\nOrders at the shop: {len(shop.orders)}")


async def _loop(alice: Client) -> None:
    _heading("3. Two agents keep undercutting each other")
    error = await _refusal(alice.ask("price.review", {"price": 100}))
    _say(str(error))
    await _show_trace(alice, error.trace_id, lambda e: e["type"] == "delivery.failed")


async def _stay_open(project: Project, alice: Client) -> None:
    _heading("4. The console is open, until you press Ctrl-C")
    with contextlib.suppress(ReachError):  # the question stays when alice stops waiting
        await alice.confirm("Shall we stock B002 too?", approvers=["bob"], timeout=0.1)
    for name, to in (("operator", "see everything"), ("bob", "answer a question")):
        _say(f"As {name}, to {to}: {await login_link(project, name)}")
    _say(f"Each link works once. For another: reach login -c {shlex.quote(str(project.file))}")
    await asyncio.Future()


async def _refusal(asking: Awaitable[Any]) -> ReachError:
    try:
        answer = await asking
    except ReachError as error:
        if error.code in ("denied", "suppressed"):
            return error
        raise
    raise ReachError("failed", f"This should have been stopped, but it answered {answer}.")


async def _show_trace(reach: Client, id: str | None, is_last: Callable[[Any], bool]) -> None:
    """The archive is filled off the hot path, so its last event comes a moment later."""
    events: list[dict[str, Any]] = []
    while not any(map(is_last, events)):
        await asyncio.sleep(0.05)
        try:
            events = await whole_trace(reach, id or "")
        except ReachError as error:
            if error.code != "not_found":
                raise
    print(f"\n{draw_trace(events)}", flush=True)


def _heading(text: str) -> None:
    print(f"\n{text}\n{'=' * len(text)}", flush=True)


def _say(text: str) -> None:
    print(safe(text, keep_lines=True), flush=True)
