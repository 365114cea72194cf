"""Tools: their schemas, their approvals and their jobs."""

from collections.abc import Iterator
from typing import Any

from reachbus.adapters.tools.toolbox import BoundTool
from reachbus.config.model import Config
from reachbus.infra.doctor.findings import Finding, Findings, Level, some
from reachbus.infra.doctor.reach import Network

_CONSTRAINTS = {"type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}


def check(config: Config, tools: dict[str, BoundTool], network: Network) -> Findings:
    for name, tool in tools.items():
        at = f"tools.{name}"
        # The gateway's own look-ups get their arguments from reach.yaml, and need no grant.
        if holders := network.holders("tools", name):
            yield from _schema(at, tool)
            agents = [each for each in holders if each in config.agents]
            # Files never leave their trace, and a sandbox without a network reaches nothing.
            contained = tool.spec.kind in ("files", "command") and tool.adapter.idempotent
            if agents and not (tool.read_only or contained or tool.spec.approval):
                lasting = "" if tool.spec.undo else ", and it has no `undo`"
                message = f"{some(agents)} can change things with it, unasked{lasting}."
                yield Finding("warning", "no-approval", at, f"{message} Add an `approval`.")
        if (job := tool.spec.job) and "deadline" not in job.model_fields_set:
            message = "A job that hangs is noticed only after 24 h. Give it a `deadline`."
            yield Finding("warning", "no-deadline", f"{at}.job", message)


def _schema(at: str, tool: BoundTool) -> Findings:
    schema = tool.parameters
    if schema is None or schema is True:
        message = "Any arguments are passed on, and a model must guess them. Add `parameters`."
        yield Finding("warning", "no-schema", at, message)
    elif isinstance(schema, dict):
        if untyped := list(_untyped(schema, "")):
            message = f"Any value passes for {some(untyped)}. Give each a `type`."
            yield Finding("warning", "loose-schema", f"{at}.parameters", message)
        closing = (schema.get(key) for key in ("additionalProperties", "unevaluatedProperties"))
        # An approval closes the schema by itself.
        if not tool.spec.approval and all(each in (None, True, {}) for each in closing):
            message = "Undeclared arguments are passed on. Add `additionalProperties: false`."
            level: Level = "note" if tool.read_only else "warning"
            yield Finding(level, "loose-schema", f"{at}.parameters", message)


def _untyped(schema: dict[str, Any], path: str) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        if field is True or (isinstance(field, dict) and not _CONSTRAINTS & field.keys()):
            yield path + name
        elif isinstance(field, dict):
            yield from _untyped(field, f"{path}{name}.")
            if isinstance(items := field.get("items"), dict):
                yield from _untyped(items, f"{path}{name}[].")
