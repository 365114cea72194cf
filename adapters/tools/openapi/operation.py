"""One operation's parameters and body as a tool's arguments."""

from typing import Any

from reachbus.adapters.tools.http.settings import PLACEHOLDER
from reachbus.adapters.tools.openapi.schemas import FILE, Schemas, Unsupported, unused

# OpenAPI says to ignore the first three. The rest are the connection's, never an argument's.
_NOT_ARGUMENTS = {"accept", "content-type", "authorization", "host", "content-length", "cookie"}
_NOT_ARGUMENTS |= {"transfer-encoding", "connection"}
_KEY_HEADERS = ("idempotency-key", "x-idempotency-key")
_PLAIN_OBJECT = {"type", "properties", "required", "description", "additionalProperties"}
_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


class Operation:
    """Builds `http` (without its url) and `schema` (without its $defs, which are `refers`)."""

    def __init__(self, schemas: Schemas, method: str, path: str) -> None:
        self._schemas = schemas
        self._path = path
        self._bodiless = method in ("GET", "HEAD", "DELETE", "OPTIONS")
        self._taken: set[str] = set()
        self._places: dict[str, dict[str, Any]] = {}
        self.refers: list[str] = []
        self.http: dict[str, Any] = {}
        self.schema: dict[str, Any] = {
            "type": "object",
            "properties": {},
            "required": [],
            "additionalProperties": False,
        }

    def read(self, parameters: list[dict[str, Any]], body: dict[str, Any] | None) -> None:
        declared = {p["name"]: p for p in parameters if p["in"] == "path"}
        for name in dict.fromkeys(PLACEHOLDER.findall(self._path)):
            self._parameter(declared.get(name, {"name": name, "in": "path"}) | {"required": True})
        for parameter in parameters:
            name = str(parameter["name"])
            if parameter["in"] == "header" and name.lower() in _KEY_HEADERS:
                self.http["idempotency_header"] = name
            elif parameter["in"] != "path" and (
                parameter["in"] != "header" or name.lower() not in _NOT_ARGUMENTS
            ):
                self._parameter(parameter)
        if body and body.get("content"):
            self._body(body)
        in_query = "body_from" in self.http or (self._bodiless and "body" not in self.http)
        usual = [{"to": "path"}, {"to": "query" if in_query else "body"}]
        if places := {name: place for name, place in self._places.items() if place not in usual}:
            self.http["arguments"] = places
        if not self.schema["required"]:
            del self.schema["required"]

    def _add(self, name: str, schema: Any, about: dict[str, Any]) -> None:
        if isinstance(schema, dict) and isinstance(about.get("description"), str):
            schema = {**schema, "description": about["description"]}
        self.schema["properties"][name] = schema
        self.schema["required"] += [name] if about.get("required") is True else []

    def _parameter(self, parameter: dict[str, Any]) -> None:
        wire, to = str(parameter["name"]), parameter["in"]
        name = unused(f"{to}_{wire}" if wire in self._taken else wire, self._taken)
        place = {"to": to} | ({"name": wire} if name != wire else {})
        schema = parameter.get("schema", {})
        if content := parameter.get("content"):
            kind, media = next(iter(content.items()))
            schema = media.get("schema", {})
            place |= {"style": "json"} if "json" in kind else {}
        else:
            place |= self._style(
                parameter, schema, "form" if to in ("query", "cookie") else "simple"
            )
        self._places[name] = place
        self._add(name, self._schemas.convert(schema, self.refers), parameter)

    def _style(self, about: dict[str, Any], schema: Any, default: str) -> dict[str, Any]:
        """Only what differs from the HTTP tool's own habits."""
        style, schema = about.get("style", default), self._schemas.resolved(schema)
        explode = about.get("explode", style == "form")
        is_object = isinstance(schema, dict) and (
            "object" in schema.get("type", "") or "properties" in schema
        )
        said = {"style": style} if style != default or (is_object and style == "form") else {}
        if style != "deepObject" and explode != (style == "form"):
            said["explode"] = explode
        return said

    def _body(self, body: dict[str, Any]) -> None:
        kind, way = self._media_type(body["content"])
        media = body["content"][kind] or {}
        source = self._schemas.resolved(media.get("schema", {}))
        if way in ("file", "text"):
            schema = {"type": "string"} | ({"description": FILE} if way == "file" else {})
            self._whole(way, kind, schema, {"required": True})
            return
        refers: list[str] = []
        schema = self._schemas.convert(source, refers)
        plain = isinstance(schema, dict) and schema.keys() <= _PLAIN_OBJECT
        fields = schema.get("properties", {}) if plain else {}
        empty = plain and not fields and schema.get("additionalProperties") is False
        if empty and self._bodiless:
            return
        self.refers += refers
        if way == "multipart":
            self._mark_files(source, schema)
        encodings = {
            name: style
            for name, about in (media.get("encoding") or {}).items()
            if way == "form" and (style := self._style(about, {}, "form"))
        }
        if not (fields or empty) or self._taken & fields.keys():
            self._whole(way, kind, schema, body)
            # Such a key only carries the field's style: no argument has its name.
            self._places |= {
                f"body.{name}": {"to": "body", "name": name} | style
                for name, style in encodings.items()
            }
            return
        self._say_how(way, kind, always=self._bodiless)
        self.schema["additionalProperties"] = schema.get("additionalProperties", False)
        for name in dict.fromkeys([*fields, *schema.get("required", ())]):
            self._add(name, fields.get(name, {}), {"required": name in schema.get("required", ())})
            self._places[name] = {"to": "body"} | encodings.get(name, {})

    def _media_type(self, content: dict[str, Any]) -> tuple[str, str]:
        bare = {kind.partition(";")[0].strip().lower(): kind for kind in content}
        for kind in sorted(bare, key=lambda kind: kind != "application/json"):
            if kind.endswith("json"):
                return bare[kind], "json"
        for kind, way in ((_FORM, "form"), (_MULTIPART, "multipart")):
            if kind in bare:
                return bare[kind], way
        kind, written = next(iter(bare.items()))
        schema = self._schemas.resolved((content[written] or {}).get("schema", {}))
        structured = schema.get("type") in ("object", "array") or "properties" in schema
        if structured and "*" in kind:
            return written, "json"
        if structured:
            raise Unsupported(f"its body is structured data in {kind}, which we cannot write")
        textual = kind.startswith("text/") or kind.endswith("xml")
        return written, "text" if textual and not self._is_file(schema) else "file"

    def _say_how(self, way: str, kind: str, *, always: bool) -> None:
        if way != "json" or always:
            self.http["body"] = way
        if "*" not in kind and way not in ("form", "multipart") and kind != "application/json":
            self.http["content_type"] = kind

    def _whole(self, way: str, kind: str, schema: Any, about: dict[str, Any]) -> None:
        self._say_how(way, kind, always=False)
        self.http["body_from"] = name = unused("body", self._taken)
        self._add(name, schema, about)

    def _is_file(self, schema: Any) -> bool:
        schema = self._schemas.resolved(schema)
        return isinstance(schema, dict) and (
            schema.get("type") == "file"
            or schema.get("format") == "binary"
            or schema.get("contentEncoding") == "binary"
            or ("contentMediaType" in schema and "contentEncoding" not in schema)
        )

    def _mark_files(self, source: Any, schema: Any) -> None:
        """A file travels as its reference, so the document's limits on its bytes do not apply."""
        if not isinstance(source, dict):
            return
        for part in source.get("allOf", ()):
            self._mark_files(self._schemas.resolved(part), {})
        for name, field in source.get("properties", {}).items():
            field = self._schemas.resolved(field)
            for form in (field, *field.get("anyOf", ())) if isinstance(field, dict) else ():
                several = self._is_file(self._schemas.resolved(form).get("items"))
                if several or self._is_file(form):
                    self.http.setdefault("files", []).append(name)
                    one = {"type": "string", "description": FILE}
                    schema.get("properties", {})[name] = (
                        {"type": "array", "items": one} if several else one
                    )
                    break
