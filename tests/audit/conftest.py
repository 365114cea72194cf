import pytest

from support.audit import Bench, open_sealer, postgres_server, servers


@pytest.fixture(scope="package")
def addresses(tmp_path_factory):
    with servers(tmp_path_factory.mktemp("servers")) as found:
        yield found


@pytest.fixture(scope="package")
def new_postgres_archive():
    with postgres_server() as new_archive:
        yield new_archive


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    if request.param == "postgres":
        return request.getfixturevalue("new_postgres_archive")()
    return None


@pytest.fixture
async def sealer(url, tmp_path):
    async with open_sealer(url, tmp_path) as opened:
        yield opened


@pytest.fixture
async def bench(addresses, tmp_path):
    """With SQLite, and no service yet."""
    async with Bench(addresses, tmp_path) as opened:
        yield opened


@pytest.fixture
async def service(addresses, tmp_path, url):
    """Running, on each database."""
    async with Bench(addresses, tmp_path, url) as opened:
        await opened.start()
        yield opened
