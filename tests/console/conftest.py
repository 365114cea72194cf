import pytest

from support.console import Cast, Console, shop
from support.target import Target


@pytest.fixture(scope="session")
def target():
    with Target() as target:
        yield target


@pytest.fixture(scope="session")
def cast():
    return Cast()


@pytest.fixture(scope="session")
def stack(target, cast):
    with Console(shop(target)) as stack, cast.playing(stack):
        yield stack
        assert "Traceback" not in stack.logs()
