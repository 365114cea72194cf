"""What format 1 looked like. These files are never rewritten: later releases must read them."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from reachbus.bus.credentials import read_credentials
from reachbus.bus.replies import Delivery, Result
from reachbus.bus.requests import AnyRequest
from reachbus.bus.rounds import Round
from support.stack import Stack

KEPT = Path(__file__).parent / "1"
WIRE = json.loads((KEPT / "wire.json").read_text())


@pytest.mark.parametrize(
    ("part", "kind"),
    [("requests", AnyRequest), ("results", Result), ("deliveries", Delivery), ("rounds", Round)],
)
def test_wire_messages_are_read_and_written_as_they_were(part, kind):
    read = msgspec.json.decode(json.dumps(WIRE[part]), type=list[kind])
    assert json.loads(msgspec.json.encode(read)) == WIRE[part]


def test_a_credential_file_is_read():
    assert read_credentials(KEPT / "credentials.json").name == "alice"


async def test_an_installation_keeps_its_keys():
    stack = Stack({"users": {"alice": {}}})
    stack.project.make_state()
    shutil.copy(KEPT / "installation.json", stack.project.state)
    with stack:
        handed_out = read_credentials(stack.creds("alice"))
        assert handed_out.seed == read_credentials(KEPT / "credentials.json").seed
        async with stack.connect("alice") as alice:
            assert await alice.tools() == []
