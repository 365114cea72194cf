from contextlib import ExitStack

import pytest

from reachbus.adapters.channels.switchboard import Switchboard
from reachbus.adapters.outbound import Outbound
from reachbus.config.model import Config
from reachbus.config.site import Site


@pytest.fixture
async def switchboard(tmp_path):
    outbound = Outbound()
    board = Switchboard(Site(tmp_path, [], "", ""), outbound)
    yield board
    await board.close()
    await outbound.close()


@pytest.fixture
def bind(switchboard):
    """The channel that writes to a stand-in. `section` changes its adapter's settings."""

    def bind(service, section=None, **spec):
        entry = {service.kind: service.section | (section or {}), **spec}
        switchboard.configure(Config(channels={"it": entry}))
        return switchboard.get("it")

    return bind


@pytest.fixture
def start():
    with ExitStack() as running:
        yield lambda kind, **options: running.enter_context(kind(**options))


@pytest.fixture
def service(request, start):
    return start(request.param)
