"""A security scheme as an HTTP tool's `auth`."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urljoin

from reachbus.adapters.tools.openapi.schemas import from_document


def auth_section(
    name: str,
    scheme: dict[str, Any],
    scopes: list[str],
    server: Callable[[], str],
    variable: Callable[[str], str],
) -> dict[str, Any]:
    """Empty for a scheme that we cannot write. `variable` names the variable for a secret."""
    kind, flow = scheme["type"], scheme.get("flows", {}).get("clientCredentials")
    way = str(scheme.get("scheme")).lower()
    if kind == "apiKey":
        place = from_document({scheme["in"]: scheme["name"]})
        return {"api_key": place | {"value": variable(name)}}
    if kind == "http" and way == "basic":
        return {"basic": {key: variable(key) for key in ("username", "password")}}
    if flow:
        base = server() + "/"
        url = from_document(flow["tokenUrl"])
        url = urljoin(base, url) if "://" in base + url else f"{base}{url.lstrip('/')}"
        client = {key: variable(key) for key in ("client_id", "client_secret")}
        scope = {"scope": from_document(" ".join(scopes))} if scopes else {}
        return {"oauth2": {"token_url": url} | client | scope}
    if kind in ("oauth2", "openIdConnect") or way == "bearer":
        return {"bearer": variable("TOKEN")}
    return {}
