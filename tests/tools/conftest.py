import pytest

from support.tools import Bench


@pytest.fixture
async def bench(tmp_path):
    async with Bench(tmp_path) as made:
        yield made
