"""OpenID Connect's authorization code flow, with PKCE."""

import contextlib
import hmac
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth

from reachbus.bus.errors import ReachError
from reachbus.config.model import Config
from reachbus.config.site import Site, resolve

_ATTEMPT = ("state", "nonce", "code_verifier")
_log = logging.getLogger("reachbus.console")


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """The cause is for the log: whoever sees the page has not logged in."""
    try:
        yield
    except (AuthlibBaseError, httpx2.HTTPError, ValueError, RuntimeError) as error:
        _log.warning("a login through the OIDC provider failed: %r", error)
        message = "The login through your provider failed. The console's log says why."
        raise ReachError("unavailable", message) from error


class Provider:
    def __init__(self, config: Config, site: Site) -> None:
        assert config.console.oidc is not None
        self._users = config.users
        with _plain_errors():
            self._settings = settings = resolve(config.console.oidc.model_dump(), site.variables())
            self._callback = f"{config.console.public_url(site)}/login/callback"
        scope = " ".join(["openid", *settings["scopes"]])
        self._client: Any = OAuth().register(
            "provider",
            client_id=settings["client_id"],
            client_secret=settings["client_secret"],
            server_metadata_url=settings["issuer"].rstrip("/")
            + "/.well-known/openid-configuration",
            client_kwargs={"scope": scope, "code_challenge_method": "S256", "timeout": 10},
        )

    async def begin(self) -> tuple[str, dict[str, str]]:
        """Where to send the browser, and what it must bring back in a cookie."""
        with _plain_errors():
            begun = await self._client.create_authorization_url(self._callback)
        return begun["url"], {name: begun[name] for name in _ATTEMPT}

    async def finish(self, attempt: Mapping[str, str], answer: Mapping[str, str]) -> str:
        """The user's name."""
        states = attempt.get("state", "").encode(), answer.get("state", "").encode()
        if not (all(map(attempt.get, _ATTEMPT)) and hmac.compare_digest(*states)):
            raise ReachError("denied", "This login did not begin in this browser. Try again.")
        if not answer.get("code"):
            raise ReachError("denied", "Your provider did not let you in.")
        issuer = self._settings["issuer"].rstrip("/")
        with _plain_errors():
            token = await self._client.fetch_access_token(
                self._callback, code=answer["code"], code_verifier=attempt["code_verifier"]
            )
            required = {
                "iss": {"essential": True, "values": [issuer, f"{issuer}/"]},
                "aud": {"essential": True, "values": [self._settings["client_id"]]},
            }
            claims = await self._client.parse_id_token(token, attempt["nonce"], required)
        return self._user_of(claims or {})

    def _user_of(self, claims: Mapping[str, Any]) -> str:
        claim = self._settings["claim"]
        if not isinstance(login := claims.get(claim), str) or not login:
            raise ReachError("denied", f"Your provider's ID token has no `{claim}`.")
        # At some providers, people can type in any address.
        if claim == "email" and claims.get("email_verified") not in (True, "true"):
            raise ReachError("denied", f"Your provider has not verified {login}.")
        names = [name for name, user in self._users.items() if user.login == login]
        if len(names) != 1:
            how_many = "More than one" if names else "No"
            raise ReachError("denied", f"{how_many} user in reach.yaml has `login: {login}`.")
        return names[0]
