"""Kinds of value that several tools' settings have."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

import jmespath
import msgspec
from pydantic import AfterValidator, BeforeValidator, ByteSize, Field
from yarl import URL

CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_SLOT = re.compile(r"\{(\{[^\W\d]\w*\})\}|\{([^\W\d]\w*)\}")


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


def _scalar_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int | float) else value


def _one_line(text: str) -> str:
    if CONTROL.search(text):
        raise ValueError("it holds a line break or another control character")
    return text


def _function_name(text: str) -> str:
    if not re.fullmatch(r"(.+\.py|[\w.]+):\w+", text):
        raise ValueError("name a function like tools.py:lookup or package.module:lookup")
    return text


def slots(template: str) -> list[str]:
    """The arguments that a text names as `{name}`. `{{name}}` stands for the text `{name}`."""
    return [name for _, name in _SLOT.findall(template) if name]


def fill(template: str, args: Mapping[str, Any]) -> str:
    return _SLOT.sub(lambda match: match[1] or as_text(args[match[2]]), template)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


Query = Annotated[str, AfterValidator(_jmespath)]
WebAddress = Annotated[str, AfterValidator(_web_address)]
Text = Annotated[str, BeforeValidator(_scalar_text)]  # YAML reads `2` and `true` as other types
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")]
HeaderValue = Annotated[Text, AfterValidator(_one_line)]
Size = Annotated[ByteSize, Field(gt=0)]
FunctionName = Annotated[str, AfterValidator(_function_name)]
