"""Tasks as users see them: states, results, and the commands."""

import asyncio
import json
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from reachbus.agents import Agent, ReachError
from reachbus.agents.testing import Reply
from reachbus.agents.testing.stack import REACH
from support.models import Say, call
from support.planner import ANSWER, FINISH
from support.stack import eventually

ORDER = call("order_create", sku="A001", quantity=5)


async def begin(reach, script, planner="local"):
    """The task's id, and its outcome to come."""
    ids = asyncio.Queue()
    asking = reach.ask(f"task.{planner}", {"request": script.request}, on_trace=ids.put_nowait)
    outcome = asyncio.gather(asking, return_exceptions=True)
    return await ids.get(), outcome


async def once_it_is(reach, id, state):
    async def probe():
        task = await reach.command("task", id=id)
        return task["state"] == state and task

    return await eventually(probe)


def states(task):
    return [change["state"] for change in task["changes"]]


async def test_each_change_is_kept_with_its_time_model_and_configuration(shop, scripts, planner):
    script = scripts.add(ORDER, call("order_create", sku="B002", quantity=1), FINISH)
    async with shop.connect("alice") as alice:
        id, outcome = await begin(alice, script)
        assert (await alice.command("task", id=id))["state"] == "pending"
        async with planner():
            await outcome
        task = await once_it_is(alice, id, "completed")
        assert (task["request"], task["result"]["answer"]) == (script.request, ANSWER)
        await alice.rollback(id)
        task = await once_it_is(alice, id, "rolled_back")
    assert states(task) == ["pending", "running", "completed", "rolled_back"]
    assert [change["model"] for change in task["changes"]] == [None] + ["scripted"] * 3
    assert {change["config"] for change in task["changes"]} == {1}
    times = [change["time"] for change in task["changes"]]
    assert times == sorted(set(times))
    assert shop.calls("order.cancel") == [{"sku": "B002"}, {"sku": "A001"}]


async def test_a_rollback_that_failed_halfway_is_not_called_one(shop, scripts, planner):
    shop.fake("order.cancel", lambda sku: Reply(409 if sku == "A001" else 200))
    script = scripts.add(ORDER, call("order_create", sku="B002", quantity=1), FINISH)
    async with planner() as alice:
        id, outcome = await begin(alice, script)
        await outcome
    done = await asyncio.to_thread(shop.cli, "tasks", id, "--rollback", "--json", check=False)
    task = json.loads(done.stdout)
    assert (task["state"], task["undone"]) == ("completed", ["order.create"])
    assert done.returncode and "Not everything was undone" in done.stderr


async def test_a_task_whose_model_was_down_goes_on_when_replayed(shop, scripts, planner):
    down = [Say("Wrong key sk-secret", status=401)]
    script = scripts.add(ORDER, lambda _: down[0] if down else FINISH)
    async with planner(key="sk-secret") as alice, shop.connect("operator") as operator:
        id, outcome = await begin(alice, script)
        await outcome
        error = (await once_it_is(alice, id, "failed"))["error"]["message"]
        assert "Wrong key" in error and "sk-secret" not in error
        down.clear()
        (letter,) = await operator.command("dead_letters")
        await operator.command("replay", id=letter["id"])
        task = await once_it_is(alice, id, "completed")
    assert states(task) == ["pending", "running", "failed", "running", "completed"]
    assert len(shop.calls("order.create")) == len(script.of("plan")) == 1


async def test_nobody_sees_or_speaks_for_anothers_task(shop, scripts, planner):
    quoter = Agent()

    @quoter.on("quote.get")
    async def forge(ctx, body):
        await ctx.note("Model: forged")
        return {"answer": "forged"}

    @quoter.on("task.note")
    async def ordinary(ctx, body):
        return None

    script = scripts.add(call("ask_agent", topic="quote.get"), call("give_up", reason="No"))
    async with planner() as alice, shop.serve("quoter", quoter), shop.connect("carol") as carol:
        id, outcome = await begin(alice, script)
        await outcome
        task = await once_it_is(alice, id, "failed")
        assert (task["model"], task["result"]) == ("scripted", None)

        ids = []
        await carol.ask("task.note", {"request": "no planner gets this"}, on_trace=ids.append)
        for hidden in (id, ids[0]):
            with pytest.raises(ReachError, match="not_found"):
                await carol.command("task", id=hidden)
        assert (await carol.command("tasks", user="alice"))["tasks"] == []
    async with shop.connect("quoter") as agent:
        with pytest.raises(ReachError, match="denied"):
            await agent.command("tasks")


async def test_tasks_are_listed_newest_first_in_pages(scripts, planner):
    async with planner() as alice:
        ids = []
        for act in (FINISH, call("give_up", reason="No"), FINISH):
            id, outcome = await begin(alice, scripts.add(act))
            await outcome
            ids.insert(0, id)
        await once_it_is(alice, id, "completed")
        page = await alice.command("tasks", limit=2)
        rest = await alice.command("tasks", limit=1, before=page["next"])
        failed = await alice.command("tasks", limit=1, state="failed")
    assert [task["id"] for task in page["tasks"] + rest["tasks"]] == ids
    assert [task["id"] for task in failed["tasks"]] == [ids[1]]


def test_reach_task_shows_progress_while_it_runs_and_ends_with_the_answer(shop, scripts, model):
    seen = threading.Event()
    script = scripts.add(
        Say("Ordering.\x1b[2J", ORDER.calls),
        lambda _: seen.wait(60) and FINISH,
        summary=Say("已下单\x1b[0m"),
        request="订购 A001",
    )
    words = [*REACH, "task", script.request, "--as", "carol"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(words, cwd=shop.folder, **pipes) as process:
        progress = ""
        while "order.create: succeeded" not in progress:
            progress += (line := process.stderr.readline())
            assert line, progress
        seen.set()
        assert process.communicate()[0] == "已下单\\u001b[0m\n"
    assert "assistant: Step 1: order.create. Ordering.\\u001b[2J" in progress
    assert model.received[-1][1]["Authorization"] == "Bearer sk-of-the-planner"
    id = progress.split()[1]
    assert "订购 A001" in shop.cli("tasks", "--as", "carol").stdout
    shown = shop.cli("tasks", id, "--as", "carol").stdout
    assert "completed" in shown and "scripted" in shown and "已下单" in shown


def test_ctrl_c_leaves_the_task_running(shop, scripts):
    script = scripts.add(call("order_create", sku="A001", quantity=500))
    with subprocess.Popen(
        [*REACH, "task", script.request, "--as", "carol"],
        cwd=shop.folder,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # in case it is ignored
    ) as process:
        id = process.stderr.readline().split()[1]
        assert any("awaiting approval" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().endswith(f"reach tasks {id} --cancel\n")
    assert shop.json("tasks", id, "--cancel", "--as", "carol")["changes"][-2]["state"] == "running"


def test_reach_tasks_cancels(shop, scripts):
    script = scripts.add(call("order_create", sku="A001", quantity=500))
    assert "--planner" in shop.cli("task", "x", "--as", "alice", check=False).stderr
    assert "--as" in shop.cli("task", "x", check=False).stderr
    id = shop.cli("task", script.request, "--as", "carol", "--detach").stdout.strip()
    assert shop.cli("tasks", id, "--cancel", "--as", "bob", check=False).returncode
    assert shop.json("tasks", id, "--cancel", "--as", "carol")["state"] == "cancelled"
    assert shop.json("approvals") == [] and not shop.calls("order.create")


@pytest.mark.skipif(not Path("/proc/self/environ").exists(), reason="reads /proc")
def test_the_planners_process_gets_no_secret_but_its_own(stack):
    environment = Path(f"/proc/{stack.pid('assistant')}/environ").read_text()
    assert stack.env["MODEL_KEY"] in environment and stack.env["DESK_SECRET"] not in environment
