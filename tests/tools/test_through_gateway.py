"""The conformance suite: every kind of tool, through a real gateway, held to the same rules."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest
import pytest_asyncio
from aiohttp import web

from reachbus.adapters.tools.openapi import Options, import_openapi
from reachbus.adapters.tools.toolbox import kinds
from reachbus.agents import Agent, ReachError
from support import blog, mcp_server
from support.stack import Stack, alive, eventually
from support.tools import Bench, serving

pytestmark = pytest.mark.asyncio(loop_scope="module")

SECRET = "a-secret-of-the-tools"
SOURCE = """
import os, pathlib, time

def hang():
    pathlib.Path("hanging").write_text(str(os.getpid()))
    time.sleep(600)

def greet(word: str):
    return {"said": f"{word} {os.environ['KEY']}"}
"""
WORD = {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]}


def cases(url):
    """By kind: the tool, arguments, and the picked result. Each that can echoes the secret."""
    env, word = {"KEY": "${KEY}"}, {"word": "你好"}
    page = {"url": url + "/page?word={word}&key=${KEY}", "extract": {"said": {"text": "p"}}}
    echoing = {
        "http": {"http": {"url": url + "/say?key=${KEY}"}, "parameters": WORD, "pick": "said"},
        "python": {"python": {"function": "tools.py:greet", "env": env}, "pick": "said"},
        "browser": {"browser": page, "parameters": WORD, "pick": "said", "timeout": 90},
        "command": {
            "command": {"run": ["sh", "-c", 'printf "$0 %s" "$KEY"', "{word}"], "env": env},
            "parameters": WORD,
            "pick": "stdout",
        },
    }
    server = {"command": [sys.executable, "-P", mcp_server.__file__], "env": env, "tool": "act"}
    return {kind: (tool, word, "你好 [secret]") for kind, tool in echoing.items()} | {
        "mcp": ({"mcp": server, "pick": "environment.KEY"}, {"do": "tell"}, "[secret]"),
        "files": ({"files": "write", "pick": "size"}, {"name": "a.txt", "text": "你好"}, 6),
        "fetch": (
            {"fetch": {"hosts": [url[7:]]}, "pick": "text"},
            {"url": f"{url}/page?word=a&key=b"},
            "a b",
        ),
    }


class Site:
    def __init__(self):
        self.logins, self.steps, self.keys, self.token = 0, [], [], None
        self.chat = []

    async def __call__(self, request):
        if request.path == "/token":
            self.logins += 1
            self.token = f"token-number-{self.logins}"
            return web.json_response({"access_token": self.token})
        if request.path == "/chat":
            self.chat.append((await request.json())["text"]["content"])
            return web.json_response({"errcode": 0})
        if request.path == "/step":
            if request.headers["Authorization"] != f"Bearer {self.token}":
                return web.Response(status=401)
            self.steps.append(number := (await request.json())["number"])
            self.token = None if number == 4 else self.token
            return web.json_response(number)
        if request.path == "/charge":
            self.keys.append(key := request.headers["Idempotency-Key"])
            status = (await request.json())["statuses"][self.keys.count(key) - 1]
            return web.json_response("charged", status=status)
        said = f"{request.query['word']} {request.query['key']}"
        if request.path == "/say":
            return web.json_response({"said": said})
        return web.Response(text=f"<p>{said}", content_type="text/html")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stack(tmp_path_factory):
    async with Bench(tmp_path_factory.mktemp("site")) as bench, serving(app := blog.build()) as api:
        url = await bench.serve(site := Site())
        tools = {kind: case[0] for kind, case in cases(url).items()}
        tools |= import_openapi(json.dumps(app.openapi()).encode(), Options(api)).tools
        auth = {"token": {"url": f"{url}/token"}}
        tools |= {
            "step": {"http": {"method": "POST", "url": f"{url}/step", "auth": auth}},
            "charge": {
                "http": {
                    "method": "POST",
                    "url": f"{url}/charge",
                    "idempotency_header": "Idempotency-Key",
                }
            },
            "guarded": tools["mcp"]
            | {"pick": "notes", "approval": {"approvers": ["bob"], "channel": "chat"}},
            "pid": tools["mcp"] | {"pick": "pid"},
            "hang": {"python": "tools.py:hang"},
            "export": {"files": "export"},
            "dead": {"mcp": {"command": ["false"]}},
        }
        config = {
            "users": {"alice": {"tools": ["*"], "send": ["*"]}, "bob": {}},
            "agents": {
                "clerk": {"subscribes": ["work"], "tools": ["*"]},
                "first": {"subscribes": ["one"], "send": ["two"]},
                "second": {"subscribes": ["two"], "send": ["work"]},
            },
            "channels": {"chat": {"wecom": {"url": f"{url}/chat"}}},
            "tools": tools,
        }
        with Stack(config, files={"tools.py": SOURCE}, env={"KEY": SECRET}) as running:
            running.cases, running.target = cases(url), site
            yield running


@pytest.mark.parametrize("kind", kinds())
async def test_every_kind_is_granted_checked_run_once_and_traced(stack, kind):
    if kind == "command" and sys.platform != "linux":
        pytest.skip("bubblewrap is for Linux")
    _, args, expected = stack.cases[kind]
    async with stack.connect("bob") as bob:
        with pytest.raises(ReachError, match="denied"):
            await bob.call(kind, args)
    async with stack.connect("alice") as alice:
        with pytest.raises(ReachError, match=f"invalid: .*{next(iter(args))} is missing"):
            await alice.call(kind, {})
        job = await alice.start(kind, args, key="once")
        assert await job.wait() == expected
        assert await alice.call(kind, args, key="once") == expected

    async def finished():
        events = await asyncio.to_thread(stack.json, "trace", job.trace_id)
        return "succeeded" in json.dumps(events) and events

    events = await eventually(finished)
    assert {(event["tool"], event["user"]) for event in events if "tool" in event} == {
        (kind, "alice")
    }
    assert SECRET not in json.dumps(events) + (stack.folder / "up.log").read_text()


async def test_a_dead_server_is_listed_as_unavailable_among_the_others(stack):
    async with stack.connect("alice") as alice:
        listed = await alice.command("tools")
        with pytest.raises(ReachError, match="unavailable"):
            await alice.call("dead", {})
    assert (
        {"dead"}
        <= {tool["name"] for tool in listed if "unavailable" in tool}
        <= {"dead", "command"}
    )
    assert all(tool["parameters"]["required"] for tool in listed if tool["name"] in kinds())


async def test_an_mcp_tool_at_the_end_of_a_relay_waits_for_approval(stack):
    first, second, clerk = Agent(), Agent(), Agent()

    @first.on("one")
    async def one(ctx, body):
        return await ctx.relay("two", body)

    @second.on("two")
    async def two(ctx, body):
        return await ctx.relay("work", body)

    @clerk.on("work")
    async def work(ctx, body):
        return await ctx.call("guarded", body)

    async with (
        stack.serve("first", first),
        stack.serve("second", second),
        stack.serve("clerk", clerk),
        stack.connect("alice") as alice,
        stack.connect("bob") as bob,
    ):
        asking = asyncio.ensure_future(alice.ask("one", {"do": "note"}))
        (card,) = await eventually(lambda: stack.target.chat)
        assert "alice → first → second → clerk → guarded" in card and '"do": "note"' in card
        assert not (stack.folder / "notes").exists()
        (waiting,) = await bob.command("approvals")
        await bob.command("approve", id=waiting["id"])
        assert await asking == 1
    assert (stack.folder / "notes").read_text() == "."


async def test_an_mcp_server_that_is_killed_comes_back_by_itself(stack):
    async with stack.connect("alice") as alice:
        os.kill(pid := await alice.call("pid", {"do": "tell"}), signal.SIGKILL)
        await eventually(lambda: not alive(pid))
        assert await alice.call("pid", {"do": "tell"}) != pid
        with pytest.raises(ReachError, match="unknown"):
            await alice.call("pid", {"do": "crash"})
        assert await alice.call("pid", {"do": "tell"})


async def test_imported_operations_take_nested_data_equal_names_and_arrays(stack):
    post, thread = {"id": 2, "title": "T"}, {"text": "a", "replies": [{"text": "b", "replies": []}]}
    async with stack.connect("alice") as alice:
        assert await alice.call("comment", thread) == thread
        with pytest.raises(ReachError, match=r"invalid: .*replies\[0\]\.text"):
            await alice.call("comment", {"text": "a", "replies": [{"text": ""}]})
        assert await alice.call("renumber", {"id": 1, "body": post}) == {"path": 1, "body": 2}
        assert (await alice.call("publish", {"body": [post]}))["titles"] == ["T"]


async def test_a_session_that_expires_in_the_fifth_step_goes_unnoticed(stack):
    agent = Agent()

    @agent.on("work")
    async def work(ctx, body):
        return [await ctx.call("step", {"number": number}) for number in range(1, 8)]

    async with stack.serve("clerk", agent), stack.connect("alice") as alice:
        assert await alice.ask("work", {}) == stack.target.steps == [1, 2, 3, 4, 5, 6, 7]
    assert stack.target.logins == 2


async def test_files_pass_between_tools_within_their_trace_only(stack):
    agent = Agent()

    @agent.on("work")
    async def work(ctx, body):
        file = (await ctx.call("export", {"name": "t.csv", "rows": [{"n": 1}]}))["file"]
        return file, await ctx.call("upload", {"picture": file, "caption": "c"})

    async with stack.serve("clerk", agent), stack.connect("alice") as alice:
        file, uploaded = await alice.ask("work", {})
        assert uploaded == ["t.csv", '\ufeff"n"\r\n1\r\n', "c"]
        with pytest.raises(ReachError, match="not a file of this trace"):
            await alice.call("upload", {"picture": file, "caption": "c"})


async def test_409_refuses_a_first_attempt_but_makes_a_repeat_wait(stack):
    async with stack.connect("alice") as alice:
        with pytest.raises(ReachError, match=r"failed: .*409"):
            await alice.call("charge", {"statuses": [409]})
        assert await alice.call("charge", {"statuses": [502, 409, 200]}) == "charged"


async def test_a_worker_does_not_outlive_a_gateway_that_is_killed(stack):
    async with stack.connect("alice") as alice:
        await alice.start("hang", {})
        pid = await eventually(lambda: "".join(f.read_text() for f in stack.folder.glob("hanging")))
        await asyncio.to_thread(stack.kill, "gateway")
    state = ["ps", "-o", "stat=", "-p", pid]
    await eventually(lambda: subprocess.run(state, capture_output=True).stdout[:1] in b"Z")
