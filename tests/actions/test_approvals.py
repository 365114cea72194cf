import asyncio

import pytest

from reachbus.agents import Agent
from support.stack import Stack
from support.target import awaiting_approval, command, events, refused

BOB = {"approvers": ["bob", "alice"]}


def refund(default):
    properties = {"amount": {"type": "integer"}, "currency": {"type": "string", "default": default}}
    schema = {"type": "object", "required": ["amount", "currency"], "properties": properties}
    return {"parameters": schema, "approval": BOB | {"channel": "ops"}}


@pytest.fixture(scope="module")
def stack(target):
    config = {
        "users": {"alice": {"tools": ["*"], "send": ["*"]}, "bob": {}, "carol": {}, "eve": {}},
        "agents": {
            "a": {"subscribes": ["a"], "send": ["b"], "tools": ["*"]},
            "b": {"subscribes": ["b"], "send": ["c"]},
            "c": {"subscribes": ["c"], "tools": ["*"]},
        },
        "tools": target.tools(
            refund=refund("EUR"),
            wire={"approval": {"approvers": ["bob", "carol"], "required": 2}},
            own={"approval": BOB | {"allow_requester": True}},
            brief={"approval": BOB | {"expires": "200ms"}},
            spend={"approval": BOB | {"when": "args.amount + spent.amount > 100"}},
            junior={"approval": BOB | {"agents": ["a"]}},
        ),
        "channels": target.channels("ops"),
    }
    with Stack(config) as stack:
        yield stack


@pytest.fixture
def reconfigure(stack):
    original = stack.config
    yield lambda **sections: stack.apply(
        original | {name: original[name] | more for name, more in sections.items()}
    )
    stack.apply(original)


async def pending(stack, job):
    return await awaiting_approval(stack, id=job.id)


async def test_the_approver_sees_the_repaired_arguments_and_exactly_those_run(stack, target, alice):
    target.answer("refund", {"refunded": True})
    job = await alice.start("refund", {"amount": "100"})
    await pending(stack, job)
    (request,) = [each for each in stack.json("approvals", "--as", "bob") if each["id"] == job.id]
    assert request["args"] == {"amount": 100, "currency": "EUR"}
    await target.told("ops", job.id)
    assert not target.hits["refund"]
    stack.cli("approve", job.id, "--as", "bob")
    assert await job.wait() == {"refunded": True}
    with refused("conflict"):
        await command(stack, "approve", by="bob", id=job.id)
    assert target.args("refund") == [request["args"]]


async def test_a_changed_definition_is_approved_again(stack, target, alice, reconfigure):
    target.answer("refund", {})
    job = await alice.start("refund", {"amount": "100"})
    await pending(stack, job)
    reconfigure(tools=target.tools(refund=refund("USD")))
    await command(stack, "approve", by="bob", id=job.id)
    assert (await awaiting_approval(stack, id=job.id, given=[]))["args"]["currency"] == "EUR"
    assert not target.hits["refund"]
    await command(stack, "approve", by="bob", id=job.id)
    await job.wait()
    assert target.args("refund") == [{"amount": 100, "currency": "EUR"}]


async def test_grants_are_checked_again_when_it_runs(stack, target, alice, reconfigure):
    target.answer("own", {})
    job = await alice.start("own")
    await pending(stack, job)
    reconfigure(users={"alice": {}})
    await command(stack, "approve", by="bob", id=job.id)
    with refused("denied"):
        await job.wait()
    assert not target.hits["own"]


async def test_who_may_not_approve(stack, alice):
    job = await alice.start("refund", {"amount": 1})
    await pending(stack, job)
    for name in ("alice", "eve", "a", "operator"):
        with refused("denied"):
            await command(stack, "approve", by=name, id=job.id)
    assert await command(stack, "approvals", by="eve") == []
    await command(stack, "reject", by="bob", id=job.id, reason="Not today.")
    with refused("rejected", "bob rejected it. Not today."):
        await job.wait()


async def test_a_tool_can_let_the_requester_approve(stack, alice):
    job = await alice.start("own")
    await pending(stack, job)
    await alice.command("approve", id=job.id)
    await job.wait()


async def test_several_approvers_each_count_once(stack, alice):
    job = await alice.start("wire")
    await pending(stack, job)
    for _ in range(2):
        await command(stack, "approve", by="bob", id=job.id)
    assert await job.state() == "awaiting_approval"
    await command(stack, "approve", by="carol", id=job.id)
    await job.wait()
    given = await events(stack, job.trace_id, "approval.given")
    assert [event["detail"]["by"] for event in given] == ["bob", "carol"]


async def test_an_approval_expires(target, alice):
    with refused("expired"):
        await alice.call("brief")
    assert not target.hits["brief"]


async def test_undeclared_arguments_are_refused(alice):
    with refused("invalid", "account"):
        await alice.call("refund", {"amount": 1, "currency": "EUR", "account": "mine"})


async def test_a_condition_that_cannot_be_evaluated_requires_approval(stack, alice):
    assert await alice.call("spend", {"amount": 100}) == {"ok": True}
    assert await pending(stack, await alice.start("spend", {"amount": "a lot"}))


async def test_splitting_an_amount_does_not_evade_the_condition(stack, target, alice):
    target.answer("spend", {})
    agent = Agent()

    @agent.on("a")
    async def split(ctx, body):
        await ctx.call("spend", {"amount": -500})
        jobs = await asyncio.gather(*(ctx.start("spend", {"amount": n}) for n in (40, 40.5, 40)))
        return [job.id for job in jobs]

    async with stack.serve("a", agent):
        ids = await alice.ask("a")
    trace_id = (await command(stack, "action", id=ids[0]))["trace_id"]
    request = await awaiting_approval(stack, trace_id=trace_id)
    await asyncio.gather(*(alice.job(id).wait() for id in ids if id != request["id"]))
    assert len(target.hits["spend"]) == 3


async def test_approval_by_agent(stack, alice):
    agent = Agent()

    @agent.on("a")
    async def act(ctx, body):
        return (await ctx.start("junior")).id

    assert await alice.call("junior") == {"ok": True}
    async with stack.serve("a", agent):
        assert await awaiting_approval(stack, id=await alice.ask("a"))


async def test_an_approval_at_the_end_of_a_relay_survives_a_restart(stack, target, alice):
    target.answer("refund", {"refunded": 5})
    a, b, c = Agent(), Agent(), Agent()

    @a.on("a")
    @b.on("b")
    async def pass_on(ctx, body):
        return await ctx.relay("b" if ctx.topic == "a" else "c", body)

    @c.on("c")
    async def act(ctx, body):
        return await ctx.call("refund", body)

    async with stack.serve("a", a), stack.serve("b", b), stack.serve("c", c):
        asking = asyncio.create_task(alice.ask("a", {"amount": 5}))
        request = await awaiting_approval(stack, chain=["a", "b", "c"])
        card = await target.told("ops", request["id"])
        assert (card["data"]["user"], card["data"]["chain"]) == ("alice", ["a", "b", "c"])
        await asyncio.to_thread(lambda: (stack.stop(), stack.start()))
        assert not target.hits["refund"]
        await command(stack, "approve", by="bob", id=request["id"])
        assert await asking == {"refunded": 5}
    assert len(target.hits["refund"]) == 1


@pytest.mark.parametrize(("verb", "answer"), [("approve", True), ("reject", False)])
async def test_confirm(stack, alice, verb, answer):
    asking = asyncio.create_task(alice.confirm(f"Shall I {verb}?", approvers=["carol"]))
    request = await awaiting_approval(stack, summary=f"Shall I {verb}?")
    await command(stack, verb, by="carol", id=request["id"])
    assert await asking is answer


async def test_confirm_needs_real_people_and_can_expire(alice):
    with refused("invalid", "not a user"):
        await alice.confirm("Yes?", approvers=["a"])
    with refused("expired"):
        await alice.confirm("Yes?", approvers=["bob"], expires=0.1)
