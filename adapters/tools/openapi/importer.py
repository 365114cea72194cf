"""Walks a document's operations, and says what it had to leave out."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from pydantic import ValidationError

from reachbus.adapters.tools.definitions import check_tool
from reachbus.adapters.tools.openapi import swagger
from reachbus.adapters.tools.openapi.operation import Operation
from reachbus.adapters.tools.openapi.schemas import Schemas, Unsupported, from_document, unused
from reachbus.adapters.tools.openapi.security import auth_section
from reachbus.config.document import Document, SyntaxProblem
from reachbus.config.tools import Tool

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
# Each tool carries the definitions that it uses. Where all refer to all, that must stop somewhere.
_ALL_DEFINITIONS = 12 << 20


@dataclass(frozen=True)
class Options:
    base_url: str | None = None
    tags: Sequence[str] = ()
    operations: Sequence[str] = ()  # globs over operation ids, or like `GET /pets/*`
    prefix: str = ""
    auth: bool = False


@dataclass
class Imported:
    tools: dict[str, dict[str, Any]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # operation -> why
    notes: dict[str, None] = field(default_factory=dict)  # an ordered set


def import_openapi(content: bytes, options: Options) -> Imported:
    """Raises ValueError if the document as a whole cannot be used."""
    return _Importer(_parse(content), options).run()


def _parse(content: bytes) -> dict[str, Any]:
    try:
        try:
            document = msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf"))
        except ValueError:
            document = Document(content).data
    except SyntaxProblem as problem:
        raise ValueError(_json_mistake(content) or f"line {problem.line}: {problem}") from None
    except RecursionError:
        raise ValueError("the document is nested too deeply") from None
    fields = document if isinstance(document, dict) else {}
    if not re.match(r"[23]\b", str(fields.get("openapi") or fields.get("swagger"))):
        raise ValueError("this is not an OpenAPI 3 or Swagger 2 document")
    if not isinstance(fields.get("paths", {}), dict):
        raise ValueError("the document's `paths` is not a mapping")
    return fields


def _json_mistake(content: bytes) -> str | None:
    """Advice about YAML would not help someone whose file is JSON."""
    text = content.decode("utf-8-sig", "replace")
    try:
        if re.match(r'\s*\{\s*["/]', text):
            json.loads(text)
    except json.JSONDecodeError as error:
        return f"line {error.lineno}, column {error.colno}: this is not JSON: {error.msg}"
    except RecursionError:
        pass
    return None


class _Importer:
    def __init__(self, document: dict[str, Any], options: Options) -> None:
        self._document = document
        self._options = options
        self._swagger = "swagger" in document
        self._schemas = Schemas(document)
        self._result = Imported()

    def _note(self, text: str) -> None:
        self._result.notes[text] = None

    def run(self) -> Imported:
        chosen, names = list(self._chosen()), set[str]()
        if not chosen and (self._options.tags or self._options.operations):
            raise ValueError("no operation matches these filters")
        for method, path, item, about in chosen:
            try:
                tool = self._tool(method, path, item, about, _ALL_DEFINITIONS // len(chosen))
                check_tool(path, Tool.model_validate(tool), None)
            except Unsupported as error:
                reason = str(error)
            except ValidationError as error:
                first = error.errors()[0]
                reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                reason = f"it is malformed ({type(error).__name__}: {error})"
            else:
                self._result.tools[unused(self._name(method, path, about), names)] = tool
                continue
            self._result.skipped[f"{method} {path}"] = reason
        for name in self._document.get("webhooks") or ():
            self._result.skipped[f"webhook {name}"] = "the API calls us; declare it under `inbound`"
        for pattern in sorted(self._schemas.bad_patterns):
            self._note(
                f"The pattern {pattern} is not a valid regular expression and is not checked."
            )
        return self._result

    def _chosen(self) -> Iterator[tuple[str, str, dict[str, Any], dict[str, Any]]]:
        tags, globs = {tag.lower() for tag in self._options.tags}, self._options.operations
        for path, written in self._document.get("paths", {}).items():
            try:
                item = self._schemas.resolved(written)
            except Unsupported as error:
                self._result.skipped[path] = str(error)
                continue
            for method in _METHODS if isinstance(item, dict) and path[:2] != "x-" else ():
                if not isinstance(about := item.get(method), dict):
                    continue
                labels = str(about.get("operationId")), f"{method.upper()} {path}"
                if (
                    not (tags or globs)
                    or any(str(tag).lower() in tags for tag in about.get("tags") or ())
                    or any(fnmatchcase(label, glob) for label in labels for glob in globs)
                ):
                    yield method.upper(), path, item, about

    def _name(self, method: str, path: str, about: dict[str, Any]) -> str:
        label = str(about.get("operationId") or f"{method.lower()}{path}")
        name = re.sub(r"[^\w.-]+", "_", label).strip("_.-")[:150] or method.lower()
        return f"{self._options.prefix.rstrip('.')}.{name}" if self._options.prefix else name

    def _tool(
        self, method: str, path: str, item: dict[str, Any], about: dict[str, Any], budget: int
    ) -> dict[str, Any]:
        if method == "TRACE":
            raise Unsupported("TRACE would echo the tool's credentials")
        listed = (*(item.get("parameters") or ()), *(about.get("parameters") or ()))
        by_place = {(p["in"], p["name"]): p for p in map(self._schemas.resolved, listed)}
        parameters, body = list(by_place.values()), self._schemas.resolved(about.get("requestBody"))
        if self._swagger:
            consumes = about.get("consumes") or self._document.get("consumes") or []
            parameters, body = swagger.operation(parameters, consumes)
        # Some documents tell operations on one path apart by a #fragment.
        route = "/" + path.partition("#")[0].replace("${", "%24{").removeprefix("/")
        operation = Operation(self._schemas, method, route)
        operation.read(parameters, body)
        definitions, whole = self._schemas.definitions(operation.refers, budget)
        if not whole:
            self._note(
                "Some deeply nested schemas are left unchecked, to keep the file small. "
                "Import fewer operations to get them all."
            )
        http = {"method": method, "url": self._server(item, about) + route}
        http |= from_document(operation.http) | self._auth(about)
        texts = dict.fromkeys(
            str(about.get(key) or "").strip() for key in ("summary", "description")
        )
        return {
            "description": "\n\n".join(filter(None, texts)) or f"{method} {path}",
            "parameters": operation.schema | ({"$defs": definitions} if definitions else {}),
            "http": http,
        }

    def _server(self, item: dict[str, Any], about: dict[str, Any]) -> str:
        if self._options.base_url:
            return self._options.base_url.rstrip("/")
        shared = swagger.server(self._document) if self._swagger else self._document.get("servers")
        server: Any = (about.get("servers") or item.get("servers") or shared or [{"url": ""}])[0]
        url = str(server["url"])
        for name, variable in (server.get("variables") or {}).items():
            url = url.replace(f"{{{name}}}", str(variable["default"]))
        url = str(from_document(url)).rstrip("/")
        if "://" in url:
            return url
        variable = self._variable("URL")
        self._note(f"The document names no server. Set {variable[2:-1]}, or pass --base-url.")
        return variable + (f"/{url.lstrip('/')}" if url else "")

    def _variable(self, what: str) -> str:
        stem = (
            re.sub(r"[^A-Z0-9]+", "_", self._options.prefix.upper()).strip("_").lstrip("0123456789")
        )
        return f"${{{stem or 'API'}_{re.sub(r'[^A-Z0-9]+', '_', what.upper())}}}"

    def _auth(self, about: dict[str, Any]) -> dict[str, Any]:
        choices = [
            way for way in about.get("security", self._document.get("security")) or () if way
        ]
        if not choices:
            return {}
        if not self._options.auth:
            self._note("The API asks for credentials. Pass --auth to add them, as variables.")
            return {}
        known = (
            self._document.get("securityDefinitions")
            or self._document["components"]["securitySchemes"]
        )
        for choice in choices:
            found = [
                auth_section(
                    name,
                    swagger.security_scheme(self._schemas.resolved(known[name])),
                    scopes,
                    lambda: self._server({}, {}),
                    self._variable,
                )
                for name, scopes in choice.items()
            ]
            found.sort(key=lambda auth: "header" in auth.get("api_key", ()))
            keys = [auth.get("api_key", {}) for auth in found[1:]]
            if all(found) and all("header" in key for key in keys):
                for variable in re.findall(r"\$\{(\w+)\}", str(found)):
                    self._note(f"Set {variable} in the environment or in .env.")
                headers = {key["header"]: key["value"] for key in keys}
                return {"auth": found[0]} | ({"headers": headers} if headers else {})
        self._note(f"Write `auth` by hand for the security scheme {' with '.join(choices[0])}.")
        return {}
