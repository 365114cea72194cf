"""Signatures on what comes in and goes out, and secrets that stand in the file."""

from collections.abc import Iterator, Mapping
from typing import Any

from reachbus.config.loader import ConfigFile
from reachbus.config.site import VARIABLE, MissingVariable, resolve
from reachbus.infra.doctor.findings import Finding, Findings

_SHORTEST = 24  # characters
_SECRET_FIELDS = {"bearer", "authorization", "password", "secret", "encrypt_key", "secret_token"}
_NOT_SETTINGS = {"parameters", "body", "args"}


def check(file: ConfigFile, variables: Mapping[str, str]) -> Findings:
    config = file.config
    for location, message in file.unset(variables):
        if location[0] not in ("tools", "channels"):  # those are reported as unusable
            yield Finding("problem", "unusable", ".".join(map(str, location)), f"Here {message}.")
    signed = {f"inbound.{name}": hook.secret for name, hook in config.inbound.items()}
    for name, tool in config.tools.items():
        if tool.job and tool.job.callback:
            signed[f"tools.{name}.job.callback"] = tool.job.callback.secret
    for at, secret in signed.items():
        try:
            if len(resolve(secret, variables)) < _SHORTEST:
                message = f"Its signatures can be guessed. Use {_SHORTEST} characters or more."
                yield Finding("warning", "unsigned", f"{at}.secret", message)
        except MissingVariable:
            continue
    for name, channel in config.channels.items():
        if channel.enabled and channel.kind == "webhook" and not channel.settings.get("secret"):
            message = "The receiver cannot tell our calls from a stranger's. Add a `secret`."
            yield Finding("warning", "unsigned", f"channels.{name}.webhook", message)
    for at in _written_out(file.raw, ()):
        message = "This is copied to the ledger as it stands. Refer to a ${VARIABLE}."
        yield Finding("warning", "plain-secret", at, message)


def _written_out(section: Any, path: tuple[str, ...]) -> Iterator[str]:
    for name, value in section.items():
        field = str(name).lower()
        if isinstance(value, dict) and (len(path) < 2 or field not in _NOT_SETTINGS):
            yield from _written_out(value, (*path, name))
        elif isinstance(value, str) and value and path and not VARIABLE.search(value):
            # Elsewhere `key` and `token` name an argument, or a part of a reply.
            is_key = (path[-1], field) in (("planner", "key"), ("api_key", "value"))
            is_token = path[0] == "channels" and field.endswith("token")
            if is_key or is_token or field in _SECRET_FIELDS or field.endswith("_secret"):
                yield ".".join((*path, name))
