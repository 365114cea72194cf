import asyncio
import base64
import json
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from standardwebhooks import Webhook

from reachbus.agents import Agent
from support.stack import Stack, eventually
from support.target import DROP, Status, awaiting_approval, command, events, refused

SECRET = "whsec_" + base64.b64encode(b"a secret for job callbacks").decode()
BY_ID = {"id": "started.id"}
POLL = {
    "tool": "status",
    "args": BY_ID,
    "done": "result.state == 'done'",
    "failed": "result.state == 'broken'",
    "every": "50ms",
}
CANCEL = {"tool": "abort", "args": BY_ID}


def undone_by(tool):
    return {"undo": {"tool": tool, "args": {"id": "result.id"}}}


@pytest.fixture(scope="module")
def stack(target):
    config = {
        "users": {"alice": {"tools": ["*"], "send": ["*"]}, "bob": {}},
        "agents": {
            "clerk": {
                "subscribes": ["work", "finished"],
                "send": ["finished"],
                "tools": ["export", "status", "book", "pay", "ship", "mail", "unbook", "refund"],
            }
        },
        "tools": target.tools(
            export={"job": {"poll": POLL, "cancel": CANCEL}},
            overdue={"job": {"poll": POLL, "cancel": CANCEL, "deadline": "300ms"}},
            render={"job": {"callback": {"secret": "${JOB_SECRET}", "sources": ["127.0.0.0/8"]}}},
            distant={"job": {"callback": {"secret": "${JOB_SECRET}", "sources": ["192.0.2.0/24"]}}},
            status={"http": {"method": "GET"}},
            abort={},
            book=undone_by("unbook"),
            pay=undone_by("refund"),
            ship=undone_by("recall"),
            mail={},
            unbook={},
            refund={"approval": {"approvers": ["bob"], "when": "args.id == 'large'"}},
            recall={},
        ),
    }
    with Stack(config, env={"JOB_SECRET": SECRET}) as stack:
        yield stack


@pytest.fixture(autouse=True)
def answers(target):
    for name in ("export", "overdue", "book", "pay", "ship"):
        target.answer(name, lambda args: {"id": args.get("id", "j1")})
    for name in ("unbook", "refund", "recall", "abort"):
        target.answer(name, {})
    target.answer("status", {"state": "busy"})


async def test_a_job_is_polled_and_can_be_awaited_from_another_process(stack, target, alice):
    job = await alice.start("export")
    await target.reached("status", 2)
    assert await job.state() == "running"
    with refused("not_found"):
        async with stack.connect("bob") as bob:
            await bob.job(job.id).wait()
    target.answer("status", Status(500), {"state": "done", "url": "x"})
    async with stack.connect("alice") as elsewhere:
        assert await elsewhere.job(job.id).wait() == {"state": "done", "url": "x"}
    assert (len(target.hits["export"]), target.args("status")[0]) == (1, {"id": "j1"})


async def test_a_job_can_fail_be_cancelled_or_pass_its_deadline(target, alice):
    with refused("expired", "deadline"):
        await alice.call("overdue", {"id": "late"})
    target.answer("status", {"state": "busy"})
    job = await alice.start("export", {"id": "unwanted"})
    await target.reached("status")
    assert await job.cancel()
    with refused("cancelled"):
        await job.wait()
    assert target.args("abort") == [{"id": "late"}, {"id": "unwanted"}]
    target.answer("status", {"state": "broken"})
    with refused("failed", "broken"):
        await alice.call("export")


async def test_a_jobs_outcome_goes_to_a_topic_in_the_same_trace(stack, target, alice):
    agent, heard = Agent(), asyncio.Queue()

    @agent.on("work")
    async def begin(ctx, body):
        return [ctx.trace_id, (await ctx.start("export", then="finished")).id]

    @agent.on("finished")
    async def finish(ctx, body):
        heard.put_nowait((ctx.trace_id, ctx.user, body))

    async with stack.serve("clerk", agent):
        trace_id, id = await alice.ask("work")
        target.answer("status", {"state": "done"})
        outcome = {"id": id, "tool": "export", "state": "succeeded", "error": None}
        assert await heard.get() == (trace_id, "alice", outcome | {"result": {"state": "done"}})


async def call_back(stack, id, result, *, secret=SECRET, age=0, about=None):
    body = json.dumps({"action_id": about or id, "state": "succeeded", "result": result})
    time = datetime.now(UTC) - timedelta(seconds=age)
    headers = {
        "webhook-id": "msg_1",
        "webhook-timestamp": str(int(time.timestamp())),
        "webhook-signature": Webhook(secret).sign("msg_1", time, body),
    }
    url = f"{stack.status()['console_url']}/callbacks/jobs/{id}"
    async with httpx.AsyncClient(trust_env=False) as client:
        return (await client.post(url, content=body, headers=headers)).is_success


async def test_only_a_genuine_callback_ends_a_job_and_only_once(stack, target, alice):
    job, other, distant = [await alice.start(tool) for tool in ("render", "render", "distant")]
    await target.reached("render", 2)
    assert not await call_back(stack, job.id, "forged", secret="whsec_AAAA")
    assert not await call_back(stack, job.id, "stale", age=3600)
    assert not await call_back(stack, job.id, "another's", about=other.id)
    assert not await call_back(stack, distant.id, "from elsewhere")
    assert [await each.state() for each in (job, distant)] == ["running"] * 2

    assert await call_back(stack, job.id, "genuine")
    await call_back(stack, job.id, "repeated")
    assert await job.wait() == "genuine"

    await eventually(other.cancel)
    with refused("cancelled"):
        await other.wait()
    await call_back(stack, other.id, "late")
    assert await other.state() == "cancelled"


@pytest.fixture
async def clerk(stack, alice):
    """Makes the given calls in one trace, and returns its id."""
    agent = Agent()

    @agent.on("work")
    async def work(ctx, calls):
        for tool, id in calls:
            await (ctx.rollback() if tool == "rollback" else ctx.call(tool, {"id": id}))
        return ctx.trace_id

    async with stack.serve("clerk", agent):
        yield lambda *calls: alice.ask("work", calls)


async def test_a_rollback_undoes_in_reverse_order_once(stack, target, alice, clerk):
    trace_id = await clerk(("book", "b1"), ("status", "s"), ("pay", "p1"), ("book", "b2"))
    assert [each["undone"] for each in stack.json("rollback", trace_id)] == [True] * 3
    assert await alice.rollback(trace_id) == []
    undone = sorted([*target.hits["unbook"], *target.hits["refund"]], key=lambda hit: hit.time)
    assert [hit.args["id"] for hit in undone] == ["b2", "p1", "b1"]
    assert len(await events(stack, trace_id, "action.rolled_back")) == 3


async def test_a_compensation_waits_for_its_approval(stack, target, alice, clerk):
    trace_id = await clerk(("book", "b1"), ("pay", "large"))
    rolling = asyncio.create_task(alice.rollback(trace_id))
    request = await awaiting_approval(stack, trace_id=trace_id)
    assert (request["chain"], target.hits["unbook"]) == (["clerk"], [])
    await command(stack, "approve", by="bob", id=request["id"])
    assert [each["undone"] for each in await rolling] == [True, True]


async def test_a_compensation_needs_the_grants_of_the_original(target, alice, clerk):
    effects = await alice.rollback(await clerk(("book", "b1"), ("ship", "s1"), ("mail", "m")))
    reasons = [each["reason"] for each in effects]
    assert "no `undo`" in reasons[0]
    assert "clerk may not use recall" in reasons[1]
    assert "before it did not succeed" in reasons[2]
    assert target.hits["recall"] == target.hits["unbook"] == []


async def test_a_failed_rollback_can_be_run_again(target, alice, clerk):
    trace_id = await clerk(("book", "b1"), ("pay", "p1"))
    target.answer("refund", Status(400), {})
    assert [each["undone"] for each in await alice.rollback(trace_id)] == [False, False]
    assert [each["undone"] for each in await alice.rollback(trace_id)] == [True, True]


async def test_an_unknown_effect_must_be_resolved_before_a_rollback(stack, target, alice):
    target.answer("pay", DROP)
    with refused("unknown") as caught:
        await alice.call("pay")
    with refused("conflict", "Resolve it"):
        await alice.rollback(caught.value.trace_id)
    with refused("not_found"):
        await command(stack, "rollback", by="bob", trace=caught.value.trace_id)


async def test_a_handler_can_undo_its_own_work_and_go_on(target, clerk):
    await clerk(("book", "b1"), ("rollback", ""), ("book", "b2"))
    assert target.args("unbook") == [{"id": "b1"}]
    assert len(target.hits["book"]) == 2
