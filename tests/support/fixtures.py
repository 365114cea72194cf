"""Fixtures for modules that define a `stack` with a user named alice."""

import pytest

from support.target import Target


@pytest.fixture(scope="module")
def target():
    with Target() as target:
        yield target


@pytest.fixture
async def alice(stack):
    async with stack.connect("alice") as reach:
        yield reach
