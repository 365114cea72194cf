"""Kinds of value that several tools' settings have."""

import re
from typing import Annotated, Any

import jmespath
from pydantic import AfterValidator, BeforeValidator, ByteSize, Field
from yarl import URL

CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


def _jmespath(source: str) -> str:
    try:
        jmespath.compile(source)
    except ValueError as error:
        raise ValueError(f"not a JMESPath expression: {error}") from None
    return source


def _web_address(text: str) -> str:
    try:
        url = URL(text)
        usable = url.scheme in ("http", "https") and url.host and url.port
    except ValueError:
        usable = False
    if re.match(r"[^/]*//[^/?#]*(?<!\$)\{", text):
        raise ValueError("a {placeholder} may not stand in the host: arguments never choose it")
    if not usable or "${" in text:
        raise ValueError("write a full address that starts with http:// or https://")
    return text


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int | float) else value


def _one_line(text: str) -> str:
    if CONTROL.search(text):
        raise ValueError("it holds a line break or another control character")
    return text


Query = Annotated[str, AfterValidator(_jmespath)]
WebAddress = Annotated[str, AfterValidator(_web_address)]
Text = Annotated[str, BeforeValidator(_as_text)]  # YAML reads `2` and `true` as other types
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")]
HeaderValue = Annotated[Text, AfterValidator(_one_line)]
Size = Annotated[ByteSize, Field(gt=0)]
