"""Swagger 2's ways of saying things, in OpenAPI 3's."""

from typing import Any

_STYLES = {"csv": "form", "ssv": "spaceDelimited", "pipes": "pipeDelimited", "multi": "form"}
_OWN = ("name", "in", "required", "collectionFormat", "allowEmptyValue")


def server(document: dict[str, Any]) -> list[dict[str, str]]:
    schemes = document.get("schemes") or ["https"]
    scheme = "https" if "https" in schemes else schemes[0]
    origin = f"{scheme}://{document['host']}" if document.get("host") else ""
    return [{"url": origin + document.get("basePath", "")}]


def operation(
    parameters: list[dict[str, Any]], consumes: list[str]
) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
    """The parameters proper, and the request body."""
    proper, body = [], None
    form: dict[str, Any] = {"type": "object", "properties": {}, "required": []}
    encoding = {}
    for parameter in parameters:
        name, place = parameter["name"], parameter["in"]
        schema = {key: value for key, value in parameter.items() if key not in _OWN}
        style: dict[str, Any] = {}
        if parameter.get("type") == "array" and place in ("query", "formData"):
            listing = parameter.get("collectionFormat", "csv")
            style = {"style": _STYLES.get(listing, listing), "explode": listing == "multi"}
        if place == "body":
            content = {"schema": parameter.get("schema", {})}
            kinds = [kind for kind in consumes if "form" not in kind] or ["application/json"]
            body = parameter | {"content": dict.fromkeys(kinds, content)}
        elif place == "formData":
            form["properties"][name], encoding[name] = schema, style
            form["required"] += [name] if parameter.get("required") else []
        else:
            proper.append(parameter | {"schema": schema} | style)
    if form["properties"]:
        files = any(field.get("type") == "file" for field in form["properties"].values())
        multipart = files or consumes == ["multipart/form-data"]
        kind = "multipart/form-data" if multipart else "application/x-www-form-urlencoded"
        body = {"content": {kind: {"schema": form, "encoding": encoding}}}
    return proper, body


def security_scheme(scheme: dict[str, Any]) -> dict[str, Any]:
    if scheme.get("type") == "basic":
        return {"type": "http", "scheme": "basic"}
    if scheme.get("flow") == "application":
        return scheme | {"flows": {"clientCredentials": scheme}}
    return scheme
