"""Issuing tokens and login links, which takes the ledger's own password."""

import contextlib
from collections.abc import AsyncIterator

from reachbus.bus import subjects
from reachbus.bus.errors import ReachError
from reachbus.config.model import Config
from reachbus.config.site import Site
from reachbus.infra import control
from reachbus.infra.installation import no_such_principal, site_for
from reachbus.infra.project import Project
from reachbus.ledger.client import Ledger
from reachbus.ledger.tokens import Token, Tokens

LINK_SECONDS = 600


@contextlib.asynccontextmanager
async def open_tokens(project: Project) -> AsyncIterator[tuple[Tokens, Config, Site]]:
    """With the configuration in force, which may be older than the file."""
    file = project.read()
    if not file.config.servers.redis and not control.is_up(project.state):
        raise control.not_up(project.folder)
    site = site_for(project, file, "")
    async with Ledger(site.redis) as ledger:
        stored = await ledger.load_config()
        yield Tokens(ledger), stored[1] if stored else Config(), site


async def bearer_token(project: Project, name: str, seconds: float) -> tuple[str, Token]:
    async with open_tokens(project) as (tokens, config, _):
        if name not in (names := [subjects.OPERATOR, *config.principals]):
            raise no_such_principal(name, names)
        return await tokens.issue("token", name, seconds)


async def login_link(project: Project, name: str) -> str:
    async with open_tokens(project) as (tokens, config, site):
        if name in config.agents:
            raise ReachError("invalid", f"{name} is an agent, and only people log in.")
        if name not in (names := [subjects.OPERATOR, *config.users]):
            raise no_such_principal(name, names)
        try:
            url = config.console.public_url(site)
        except ValueError as error:
            raise ReachError("invalid", f"console.url: {error}") from error
        if url is None:
            raise ReachError("invalid", "Set `console.url` to the console's address.")
        secret, _ = await tokens.issue("login", name, LINK_SECONDS)
        return f"{url}/login/link?code={secret}"
