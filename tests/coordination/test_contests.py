import asyncio
import secrets

import pytest

from support.stack import Stack, eventually
from support.target import DROP, Held, Status, awaiting_approval, command, events, refused

ALL = {"key": ["sku"], "window": "100s", "expect": ["a", "b", "c"], "hold": "100s"}
CONTESTS = {
    "score": ALL | {"max_score": 10, "caps": {"c": 1}, "vetoes": ["c"]},
    "window": {"key": ["sku"], "window": "1s", "hold": "50ms"},
    "brief": ALL | {"expect": ["a"], "hold": "10ms"},
    "first": ALL | {"policy": "first", "expect": []},
    "vote": ALL | {"policy": "vote"},
    "rule": ALL | {"policy": "rule", "rule": "-args.price"},
    "next": ALL | {"on_failure": "next"},
    "same": ALL,
    "judged": ALL | {"policy": "judge", "judge": "judge"},
    "unjudged": ALL | {"policy": "judge", "judge": "away", "decide_within": "200ms"},
    "person": ALL | {"policy": "person", "deciders": ["bob"], "channel": "ops"},
    "approved": ALL | {"on_failure": "next"},
}


@pytest.fixture(scope="module")
def stack(target):
    tools = {
        name: {"parameters": {"properties": {"sku": {}, "price": {"minimum": 0}}}}
        for name in CONTESTS
    }
    tools["same"]["idempotent"] = True
    tools["approved"]["approval"] = {"approvers": ["bob"]}
    agents = {name: {"subscribes": [name, "all"], "tools": ["*"]} for name in "abc"}
    config = {
        "users": {"alice": {"send": ["*"], "tools": ["*"]}, "bob": {}},
        "agents": agents | {"judge": {}, "away": {}, "idle": {"subscribes": ["idle"]}},
        "tools": target.tools(**tools, free={}),
        "contests": {name: contest | {"tools": [name]} for name, contest in CONTESTS.items()},
        "channels": target.channels("ops"),
    }
    with Stack(config) as stack:
        yield stack


async def speak(ctx, words):
    """`words` holds each agent's verb, tool, arguments and options."""
    verb, tool, args, options = words[ctx.chain[-1]]
    outcome = await getattr(ctx, verb)(tool, args, **options)
    return outcome if verb == "call" else vars(outcome) | {"trace_id": ctx.trace_id}


@pytest.fixture
async def contest(alice, serve, target):
    """Each agent proposes a price with a score, or says something else. Gives the broadcast."""
    await serve(a=speak, b=speak, c=speak, idle=speak)
    for name in CONTESTS:
        target.answer(name, lambda args: {"price": args["price"]})
    sku = secrets.token_hex(4)

    def words(tool, said):
        return {
            agent: [what, tool, {"sku": sku}, {}]
            if isinstance(what, str)
            else ["propose", tool, {"sku": sku, "price": what[0]}, {"score": what[1]}]
            for agent, what in said.items()
        }

    def contest(tool, **said):
        return asyncio.create_task(alice.broadcast("all", words(tool, said), timeout=100))

    contest.sku = sku
    contest.alone = lambda tool, **said: asyncio.create_task(alice.ask(*said, words(tool, said)))
    return contest


def winners(heard):
    return [agent for agent, outcome in sorted(heard.replies.items()) if outcome["won"]]


def prices(target, tool):
    return [args["price"] for args in target.args(tool)]


async def the_round(stack, sku, phase, proposals):
    async def found():
        return [
            each
            for each in await command(stack, "contests")
            if (each["resource"], each["phase"]) == ({"sku": sku}, phase)
            and len(each["proposals"]) == proposals
        ]

    return (await eventually(found))[0]


async def test_the_best_capped_score_wins_and_the_losers_learn_why(stack, target, contest):
    heard = await contest("score", a=(1, 2), b=(2, 5), c=(3, 1e9))
    assert (winners(heard), prices(target, "score")) == (["b"], [2])
    assert heard.replies["b"]["result"] == {"price": 2}
    loser = heard.replies["c"]
    assert (loser["winner"], loser["reason"]) == ("b", "b wins with a score of 5 against a's 2.")
    (effect,) = await events(stack, loser["trace_id"], "action.succeeded")
    assert (effect["user"], effect["chain"]) == ("alice", ["b"])


async def test_an_arbiter_that_restarts_still_gives_one_verdict(stack, target, alice, contest):
    other = {"sku": "other", "price": 9}
    with stack.paused("arbiter"):
        contested = contest("score", a=(1, 1), b=(2, 2), c="abstain")
        beside = asyncio.create_task(alice.call("first", other))
        await the_round(stack, contest.sku, "deciding", 3)
        stack.kill("arbiter")
    assert winners(await contested) == ["b"]
    assert await beside == {"price": 9}
    assert prices(target, "score") == [2]


async def test_one_resource_never_waits_for_another(stack, alice, contest):
    waiting = await alice.start("score", {"sku": "stuck", "price": 1})
    assert winners(await contest("score", a=(1, 1), b="abstain", c="abstain")) == ["a"]
    assert await waiting.state() == "pending"


async def test_a_plain_call_is_a_proposal_and_a_late_one_loses(target, alice, contest):
    await contest("score", a=(1, 2), b=(2, 1), c=(3, 1))
    with refused("lost", "after the round was decided. a wins"):
        await alice.call("score", {"sku": contest.sku, "price": 4})
    assert prices(target, "score") == [1]


async def test_a_window_closes_the_round_and_each_has_one_voice(target, alice, contest):
    def propose(sku, price):
        return alice.propose("window", {"sku": sku, "price": price}, score=price)

    first, second = await asyncio.gather(propose(7, 1), propose("7", 2))
    assert (first.won, second.won, "already spoken" in second.reason) == (True, False, True)

    async def next_round():
        return (await propose(7.0, 3)).won

    await eventually(next_round)
    assert prices(target, "window") == [1, 3]


async def test_an_agent_that_missed_its_traces_round_loses_after_the_hold_too(
    stack, target, alice, serve
):
    target.answer("brief", {})

    async def round_is_over():
        await target.reached("brief")
        rounds = await command(stack, "contests")
        return "brief" not in [each["contest"] for each in rounds]

    async def handler(ctx, body):
        if ctx.chain != ["a"]:
            await eventually(round_is_over)
        return vars(await ctx.propose("brief", {"sku": "s", "price": 1}))

    await serve(a=handler, b=handler, c=handler)
    heard = await alice.broadcast("all", timeout=100)
    assert (winners(heard), len(target.hits["brief"])) == (["a"], 1)
    assert "missed the round" in heard.replies["b"]["reason"]


async def test_proposals_are_checked_before_they_enter(alice, contest):
    with refused("invalid", "price"):
        await contest.alone("score", a=(-1, 1))
    with refused("denied"):
        await contest.alone("score", idle=(1, 1))
    with refused("denied", "vetoes"):
        await contest.alone("score", a="veto")
    with refused("invalid", "sku is missing"):
        await alice.propose("score", {"price": 1})
    with refused("invalid", "finite"):
        await alice.propose("score", {"sku": 1}, score=float("inf"))
    with refused("invalid", "no contest"):
        await alice.propose("free", {})


async def test_a_veto(target, contest):
    heard = await contest("score", a=(1, 1), b=(2, 2), c="veto")
    assert (winners(heard), heard.replies["a"]["winner"], prices(target, "score")) == ([], None, [])
    assert "c vetoed" in heard.replies["a"]["reason"]


async def test_a_rule(contest):
    assert winners(await contest("rule", a=(5, 9), b=(3, 0), c=(4, 0))) == ["b"]


async def test_equal_proposals_in_one_trace_are_one_effect(target, contest):
    heard = await contest("vote", a=(1, 0), b=(2, 0), c=(2, 0))
    assert (winners(heard), prices(target, "vote")) == (["b", "c"], [2])
    assert heard.replies["b"]["result"] == heard.replies["c"]["result"]


@pytest.mark.parametrize(("tool", "won"), [("score", 1), ("same", 3)])
async def test_equal_proposals_of_different_traces_merge_only_if_idempotent(
    target, contest, tool, won
):
    outcomes = await asyncio.gather(*(contest.alone(tool, **{name: (1, 1)}) for name in "abc"))
    assert (sum(each["won"] for each in outcomes), prices(target, tool)) == (won, [1])


async def test_the_runner_up_goes_only_if_the_winner_certainly_had_no_effect(
    stack, target, contest
):
    target.answer("next", Status(400), DROP, {})
    asking = contest("next", a=(1, 3), b=(2, 2), c=(3, 1))
    await target.reached("next", 2)

    async def unknown():
        return await command(stack, "actions", state="unknown")

    (action,) = await eventually(unknown)
    assert (prices(target, "next"), asking.done()) == ([1, 2], False)
    await command(stack, "resolve", id=action["id"], outcome="succeeded")
    heard = await asking
    assert {agent: error.code for agent, error in heard.errors.items()} == {
        "a": "failed",
        "b": "unknown",
    }
    assert (heard.replies["c"]["winner"], prices(target, "next")) == ("b", [1, 2])


async def test_by_default_nobody_follows_a_failed_winner(target, contest):
    target.answer("score", Status(400))
    heard = await contest("score", a=(1, 3), b=(2, 2), c="abstain")
    assert (list(heard.errors), winners(heard), prices(target, "score")) == (["a"], [], [1])


async def test_the_resource_is_held_while_the_winner_runs(target, alice, contest):
    target.answer("brief", held := Held({}))
    winning = contest.alone("brief", a=(1, 1))
    await target.reached("brief")
    assert not (await contest.alone("brief", a=(2, 9)))["won"]
    held.release()
    assert (await winning)["won"]


async def test_the_winner_needs_its_own_approval(stack, target, contest):
    asking = contest("approved", a=(1, 3), b=(2, 2), c="abstain")
    for agent, verb in (("a", "reject"), ("b", "approve")):
        request = await awaiting_approval(stack, chain=[agent])
        await command(stack, verb, by="bob", id=request["id"])
    assert (winners(await asking), prices(target, "approved")) == (["b"], [2])


async def test_a_judge_decides_with_no_proposers_rights(serve, contest):
    async def judge(ctx, round):
        with refused("denied"):
            await ctx.call("free")
        dearest = max(round["proposals"], key=lambda each: each["args"]["price"])
        return {"winner": dearest["agent"], "reason": f"asked on {ctx.topic}"}

    await serve(judge=judge)
    heard = await contest("judged", a=(1, 9), b=(2, 0), c=(3, 0))
    assert heard.replies["a"]["reason"] == "judge chose c: asked on contest.judged"


async def test_nobody_wins_if_the_judge_is_silent(target, contest):
    heard = await contest("unjudged", a=(1, 9), b=(2, 0), c=(3, 0))
    assert (winners(heard), prices(target, "unjudged")) == ([], [])
    assert "in time" in heard.replies["a"]["reason"]


async def test_a_person_decides(stack, target, alice, contest):
    asking = contest("person", a=(1, 9), b=(2, 0), c=(3, 0))
    id = (await the_round(stack, contest.sku, "judging", 3))["id"]
    await target.told("ops", id)
    with refused("denied"):
        await alice.command("decide", round=id, winner="a")
    with refused("denied"):
        await alice.command("verdict", round=f"{id}.0", ranking=[], reason="")
    await asyncio.to_thread(stack.cli, "decide", id, "b", "--as", "bob")
    assert winners(await asking) == ["b"]


async def test_an_operator_overrides_a_round_that_the_arbiter_already_has(stack, target, contest):
    with stack.paused("arbiter"):
        asking = contest("score", a=(1, 9), b=(2, 0), c=(3, 0))
        id = (await the_round(stack, contest.sku, "deciding", 3))["id"]
        await command(stack, "decide", round=id, winner="c", reason="a is out of stock")
    assert (winners(await asking), prices(target, "score")) == (["c"], [3])
