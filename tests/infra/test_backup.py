"""Backup and restore, and a ledger that is lost while the streams survive."""

import asyncio
import shutil

import pytest

from reachbus.agents import ReachError
from support.chaos import Target
from support.stack import Stack, eventually


@pytest.fixture
async def shop():
    async with Target() as target:
        plain = target.tool("plain")
        config = {
            "users": {"alice": {"tools": ["*"]}, "bob": {}},
            "tools": {
                "order": plain,
                "refund": plain | {"approval": {"approvers": ["bob"]}},
                "price": plain | {"idempotent": True},
            },
        }
        with Stack(config) as stack:
            yield stack, target


async def test_a_restored_installation_goes_on_and_repeats_nothing(shop, tmp_path):
    stack, target = shop
    file = tmp_path / "backup.tar.gz"
    async with stack.connect("alice") as alice:
        await alice.call("order", {"n": "before"}, key="before")
        refund = await alice.start("refund", {"n": "refund"})
    assert "Stop it for the backup" in stack.cli("backup", file, check=False).stderr
    stack.stop()
    stack.cli("backup", file)
    assert file.stat().st_mode & 0o777 == 0o600

    stack.start()
    await eventually(lambda: stack.json("approvals"))
    stack.cli("approve", refund.id, "--as", "bob")
    await eventually(lambda: target.effects["refund"])
    stack.stop()

    assert "move it aside" in stack.cli("restore", file, check=False).stderr
    shutil.rmtree(stack.project.state)
    (torn := tmp_path / "torn.tar.gz").write_bytes(file.read_bytes()[:-5])
    assert "Cannot restore" in stack.cli("restore", torn, check=False).stderr
    stack.cli("restore", file)
    stack.start()

    async with stack.connect("alice") as alice:
        assert await alice.call("order", {"n": "before"}, key="before") == {"n": "before"}
        await alice.call("price", {"n": "idempotent"})
        await eventually(lambda: stack.json("approvals"))
        stack.cli("approve", refund.id, "--as", "bob")  # who has forgotten the first time
        await eventually(lambda: stack.json("actions", "--state", "unknown"))
        stack.cli("resume", "ledger")
        await alice.call("order", {"n": "after"})
    assert target.effects == dict.fromkeys(["before", "refund", "idempotent", "after"], 1)
    stack.cli("audit", "verify")


async def test_the_marks_in_the_broker_reveal_an_empty_ledger(shop):
    stack, target = shop
    async with stack.connect("alice") as alice:
        await alice.call("order", {"n": "once"}, key="once")
    stack.stop()
    shutil.rmtree(stack.project.state / "redis")
    stack.start()

    async with stack.connect("alice") as alice:
        with pytest.raises(ReachError, match="unknown: The ledger lost records"):
            await alice.call("order", {"n": "once"}, key="once")
        await eventually(lambda: "ledger.halted" in stack.logs())
        stack.cli("resume", "ledger")
        await asyncio.to_thread(stack.kill, "gateway")  # the next reads the same marks again
        await alice.call("order", {"n": "after"})

        stack.cli("halt")
        with pytest.raises(ReachError, match="unknown"):
            await alice.call("order", {"n": "halted"})
    assert target.effects == {"once": 1, "after": 1}
