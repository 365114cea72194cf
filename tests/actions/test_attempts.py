"""Keys, retries, the breaker, rates and unknown outcomes."""

import asyncio
import itertools

import pytest

from reachbus.adapters.faults import NotSent
from reachbus.config.tools import Retries
from reachbus.gateway.execution import retries
from reachbus.ledger.records import Action
from support.stack import Stack, eventually, free_port
from support.target import DROP, Held, Status, command, events, refused

GET = {"http": {"method": "GET"}}
KEYED = {"http": {"idempotency_header": "Idempotency-Key"}}
PATIENT = {"breaker": {"failures": 1000}}
QUICK = {"retries": {"after": ["10ms", "10ms"]}}
READ_BACK = {"tool": "find", "args": {"ref": "args.ref"}, "found": "result.count > 0"}
ORDER = {
    "type": "object",
    "required": ["sku", "quantity", "currency"],
    "properties": {
        "sku": {"type": "string"},
        "quantity": {"type": "integer", "minimum": 1},
        "currency": {"type": "string", "default": "EUR"},
    },
}


@pytest.fixture(scope="module")
def stack(target):
    tools = target.tools(
        pay=PATIENT,
        other={},
        read=GET | PATIENT,
        keyed=KEYED | PATIENT | QUICK,
        forgetful=KEYED | {"key_window": "1ms"},
        put={"idempotent": True} | PATIENT | QUICK,
        nowhere={"http": {"url": f"http://127.0.0.1:{free_port()}/"}} | QUICK,
        fragile=GET | {"retries": {"after": []}, "breaker": {"pause": "2s"}},
        picky={},
        charge={"read_back": READ_BACK} | PATIENT,
        confirmed={"read_back": READ_BACK | {"confirm": True}},
        find=GET,
        order={
            "parameters": ORDER,
            "check": {"tool": "sku", "args": {"sku": "args.sku"}, "passes": "result.active"},
        },
        sku=GET,
        limited={"rate": "5/500ms"},
        spaced={"rate": {"limit": "20/s", "even": True}},
        jittery={"rate": {"limit": "1000/s", "jitter": "50ms"}},
        hourly={"rate": "1/h"},
        narrow={"concurrency": 2},
        slow={"timeout": "60s"},
        impatient={"timeout": "100ms"},
        far1={"http": {"url": target.url("far").replace("127.0.0.1", "localhost")}},
        far2={"http": {"url": target.url("far").replace("127.0.0.1", "localhost")}},
    )
    config = {
        "users": {
            "alice": {"tools": ["*"]},
            "bob": {"tools": ["*"]},
            "slowpoke": {"tools": ["*"], "rate": "1/h", "quota": 2},
        },
        "tools": tools,
        "targets": {"localhost": "1/h"},
        "channels": target.channels("ops"),
        "alerts": "ops",
    }
    with Stack(config) as stack:
        stack.start_extra("gateway")  # limits and breakers must hold across gateways
        yield stack


async def test_a_key_gives_one_effect_and_belongs_to_its_principal_and_tool(stack, target, alice):
    numbers = itertools.count()
    target.answer("pay", lambda _: {"number": next(numbers)})
    results = await asyncio.gather(
        *(alice.call("pay", {"a": 1, "b": 2}, key="k") for _ in range(50))
    )
    assert results == [{"number": 0}] * 50
    assert await alice.call("pay", {"b": 2, "a": 1}, key="k") == {"number": 0}
    with refused("conflict"):
        await alice.call("pay", {"a": 2}, key="k")
    assert await alice.call("other", {"a": 2}, key="k") == {"ok": True}
    async with stack.connect("bob") as bob:
        assert await bob.call("pay", {"a": 1, "b": 2}, key="k") == {"number": 1}


async def test_a_timeout_ends_the_waiting_and_not_the_action(target, alice):
    target.answer("slow", held := Held({"done": 1}))
    with refused("timeout") as caught:
        await alice.call("slow", key="t", timeout=1)
    held.release()
    assert await alice.call("slow", key="t") == {"done": 1}
    assert await alice.job(caught.value.action_id).wait() == {"done": 1}
    assert len(target.hits["slow"]) == 1


async def test_a_quick_action_publishes_all_its_changes_as_one_event(stack, alice):
    job = await alice.start("other", {"n": 1})
    await job.wait()
    (event,) = await events(stack, job.trace_id)
    assert [state for state, _ in event["detail"]["changes"]] == ["pending", "running", "succeeded"]
    assert (event["user"], event["tool"], event["config"]) == ("alice", "other", 1)
    assert event["host"]


async def test_a_read_is_retried_twice_after_the_default_pauses(target, alice):
    target.answer("read", Status(500))
    with refused("failed", "500"):
        await alice.call("read")
    first, second, third = (hit.time for hit in target.hits["read"])
    assert second - first >= 0.2
    assert third - second >= 0.8


@pytest.mark.parametrize(("attempts", "pause"), [(0, 0.2), (1, 0.8)])
def test_a_retrys_pause_has_jitter(attempts, pause):
    action = Action("act_1", "tool", "t", "running", "alice", "alice", [], "1", attempts=attempts)
    traits = retries.Traits(Retries())
    waits = {retries.after_fault(action, NotSent("down"), traits, 0)["wait"] for _ in range(20)}
    assert len(waits) > 1
    assert all(pause <= wait <= pause * 1.25 for wait in waits)


@pytest.mark.parametrize("answer", [Status(500), DROP])
async def test_a_write_that_may_have_landed_is_not_sent_again(target, alice, answer):
    target.answer("pay", answer, {"ok": True})
    with refused("unknown", "reach resolve"):
        await alice.call("pay")
    assert len(target.hits["pay"]) == 1


async def test_a_read_timeout_on_a_write_is_unknown(target, alice):
    target.answer("impatient", held := Held())
    with refused("unknown"):
        await alice.call("impatient")
    held.release()


async def test_a_target_that_honours_keys_gets_the_same_key_again(target, alice):
    target.answer("keyed", DROP, Status(500), {"charged": 1})
    assert await alice.call("keyed") == {"charged": 1}
    assert len({hit.headers["Idempotency-Key"] for hit in target.hits["keyed"]}) == 1


async def test_a_key_that_the_target_may_have_forgotten_is_not_relied_on(target, alice):
    target.answer("forgetful", DROP, {"ok": True})
    with refused("unknown"):
        await alice.call("forgetful")
    assert len(target.hits["forgetful"]) == 1


async def test_a_refusal_after_an_uncertain_attempt_does_not_read_as_no_effect(target, alice):
    target.answer("keyed", DROP, Status(400))
    with refused("unknown"):
        await alice.call("keyed")


async def test_an_idempotent_tool_that_keeps_answering_errors_has_failed(target, alice):
    target.answer("put", Status(500))
    with refused("failed"):
        await alice.call("put")
    assert len(target.hits["put"]) == 3


async def test_what_never_left_is_retried_and_its_key_stays_free(stack, alice):
    with refused("unavailable") as first:
        await alice.call("nowhere", key="n")
    (event,) = await events(stack, first.value.trace_id, "action.failed")
    assert event["detail"]["failed_attempts"] == 3
    with refused("unavailable") as second:
        await alice.call("nowhere", key="n")
    assert second.value.trace_id != first.value.trace_id


async def test_throttling_follows_retry_after_and_has_its_own_five_retries(target, alice):
    target.answer("pay", Status(429, {"Retry-After": "1"}), {"ok": True})
    await alice.call("pay")
    assert target.hits["pay"][1].time - target.hits["pay"][0].time >= 1
    target.answer("pay", Status(429, {"Retry-After": "0"}))
    with refused("failed", "429"):
        await alice.call("pay")
    assert len(target.hits["pay"]) == 6


async def test_the_breaker_opens_after_five_failures_and_lets_one_probe_through(target, alice):
    target.answer("fragile", Status(500))
    for _ in range(5):
        with refused("failed"):
            await alice.call("fragile")
    with refused("unavailable", "5 times in a row"):
        await alice.call("fragile")
    assert len(target.hits["fragile"]) == 5

    target.answer("fragile", probe := Held())
    jobs = []

    async def probed():
        jobs.extend(await asyncio.gather(*(alice.start("fragile") for _ in range(5))))
        return [job for job in jobs[-5:] if await job.state() == "running"]

    (running,) = await eventually(probed)
    probe.release()
    await running.wait()
    assert len(target.hits["fragile"]) == 1
    assert await alice.call("fragile") == {"ok": True}


async def test_a_callers_mistakes_do_not_open_the_breaker(target, alice):
    target.answer("picky", Status(422))
    for _ in range(8):
        with refused("failed", "422"):
            await alice.call("picky")
    assert len(target.hits["picky"]) == 8


async def started_at(stack, jobs):
    """By the ledger's clock, which a busy machine does not blur."""
    await asyncio.gather(*(job.wait() for job in jobs))
    async with stack.connect("operator") as operator:
        traces = [await operator.command("trace", id=job.trace_id) for job in jobs]
    return sorted(dict(trace["events"][-1]["detail"]["changes"])["running"] for trace in traces)


async def test_a_rate_holds_across_gateways_and_spends_no_attempt(stack, target, alice):
    times = await started_at(stack, [await alice.start("limited") for _ in range(16)])
    assert all(later - earlier >= 0.5 for earlier, later in zip(times, times[5:], strict=False))
    assert len(target.hits["limited"]) == 16


async def test_even_spacing(stack, alice):
    times = await started_at(stack, [await alice.start("spaced") for _ in range(6)])
    assert all(later - earlier >= 0.0499 for earlier, later in itertools.pairwise(times))


async def test_jitter_spreads_what_the_rate_would_let_through_at_once(stack, alice):
    jobs = await asyncio.gather(*(alice.start("jittery") for _ in range(20)))
    times = await started_at(stack, jobs)
    assert times[-1] - times[0] >= 0.1  # 19 pauses of up to 50 ms; less is a chance in 10^11


async def test_a_targets_rate_spans_its_tools(alice):
    await alice.call("far1")
    waiting = await alice.start("far2")
    assert await waiting.state() == "pending"
    assert await waiting.cancel()


async def test_a_principal_has_a_rate_and_a_quota_of_its_own(stack, alice):
    async with stack.connect("slowpoke") as slowpoke:
        await slowpoke.call("other")
        waiting = [await slowpoke.start("other") for _ in range(2)]
        with refused("unavailable", "quota"):
            await slowpoke.call("other")
        assert await alice.call("other") == {"ok": True}
        assert [await job.state() for job in waiting] == ["pending"] * 2


async def test_a_raised_rate_frees_what_waits(stack, alice):
    await alice.call("hourly")
    jobs = [await alice.start("hourly") for _ in range(3)]
    tools = stack.config["tools"]
    stack.apply(stack.config | {"tools": tools | {"hourly": tools["hourly"] | {"rate": "50/s"}}})
    assert [await job.wait(30) for job in jobs] == [{"ok": True}] * 3


async def test_a_stuck_tool_holds_up_no_other(target, alice):
    target.answer("narrow", held := Held())
    jobs = await asyncio.gather(*(alice.start("narrow") for _ in range(300)))
    await target.reached("narrow", 2)
    assert await alice.call("other") == {"ok": True}
    assert len(target.hits["narrow"]) == 2
    held.release()
    await asyncio.gather(*(job.wait() for job in jobs))
    assert len(target.hits["narrow"]) == 300


async def test_an_unknown_outcome_raises_an_alert_and_waits_for_resolve(stack, target, alice):
    target.answer("pay", DROP)
    job = await alice.start("pay", {"n": 1}, key="u")
    waiting = asyncio.create_task(job.wait())
    await target.told("ops", job.id)
    with refused("unknown"):
        await alice.call("pay", {"n": 1}, key="u")
    assert job.id in [each["id"] for each in stack.json("actions", "--state", "unknown")]
    with refused("denied"):
        await alice.command("resolve", id=job.id, outcome="failed")

    stack.cli("resolve", job.id, "--succeeded", '{"charge": 7}')
    assert await waiting == await alice.call("pay", {"n": 1}, key="u") == {"charge": 7}
    with refused("conflict"):
        await command(stack, "resolve", id=job.id, outcome="retry")
    assert len(target.hits["pay"]) == 1


async def test_resolve_can_fail_or_retry(stack, target, alice):
    target.answer("pay", DROP, DROP, {"second": True})
    ids = []
    for _ in range(2):
        with refused("unknown") as caught:
            await alice.call("pay")
        ids.append(caught.value.action_id)
    await command(stack, "resolve", id=ids[0], outcome="failed")
    await command(stack, "resolve", id=ids[1], outcome="retry")
    with refused("failed", "no effect"):
        await alice.job(ids[0]).wait()
    assert await alice.job(ids[1]).wait() == {"second": True}


async def test_a_read_back_settles_a_dropped_connection(target, alice):
    target.answer("charge", DROP)
    target.answer("find", {"count": 1})
    assert await alice.call("charge", {"ref": "r1"}) == {"count": 1}
    assert target.args("charge") == target.args("find") == [{"ref": "r1"}]


async def test_not_there_stays_unknown_until_the_effect_shows(target, alice):
    target.answer("charge", DROP)
    target.answer("find", {"count": 0})
    with refused("unknown") as caught:
        await alice.call("charge", {"ref": "r2"})
    target.answer("find", {"count": 1})
    assert await alice.job(caught.value.action_id).wait() == {"count": 1}
    assert len(target.hits["charge"]) == 1


async def test_a_read_back_can_confirm_an_ordinary_success(target, alice):
    target.answer("find", {"count": 1})
    assert await alice.call("confirmed", {"ref": "r3"}) == {"ok": True}
    target.answer("find", Status(404))
    with refused("unknown", "read-back"):
        await alice.call("confirmed", {"ref": "r4"})


async def test_repairs_are_marked_in_the_trace(stack, target, alice):
    target.answer("sku", {"active": True})
    job = await alice.start("order", {"sku": "A1", "quantity": "12"})
    await job.wait()
    assert target.args("order") == [{"sku": "A1", "quantity": 12, "currency": "EUR"}]
    first = (await events(stack, job.trace_id))[0]
    assert len(first["detail"]["auto_fixed"]) == 2


@pytest.mark.parametrize(
    ("answer", "code", "words"),
    [
        ({"active": False}, "invalid", 'sku = "Z9"'),
        (Status(404), "invalid", 'sku = "Z9"'),
        (Status(500), "unavailable", "could not be checked"),
    ],
)
async def test_a_check_against_master_data(target, alice, answer, code, words):
    target.answer("order", {})
    target.answer("sku", answer)
    with refused(code, words):
        await alice.call("order", {"sku": "Z9", "quantity": 1, "currency": "EUR"})
    assert not target.hits["order"]


async def test_a_paused_tool_keeps_its_calls_until_it_is_resumed(stack, target, alice):
    target.answer("other", {"ok": True})
    stack.cli("pause", "other")
    job = await alice.start("other")
    assert (await job.state(), target.hits["other"]) == ("pending", [])
    stack.cli("resume", "other")
    assert await job.wait() == {"ok": True}
