"""One request to a model. This is the only file that knows the providers' library."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai import direct, exceptions, messages, models
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from reachbus.agents.planner.parser import NativeCall
from reachbus.agents.planner.prompts import Function, Prompt
from reachbus.config.planner import Planner

_CHARACTERS_PER_TOKEN = 3  # for an endpoint that reports no usage


class ModelError(Exception):
    """No `ReachError`, so that the task becomes a dead letter, and a replay takes it up again."""


@dataclass(frozen=True)
class Reply:
    tokens: int
    text: str = ""
    calls: list[NativeCall] = field(default_factory=list)
    cut_off: bool = False


class Model:
    def __init__(self, settings: Planner) -> None:
        self._settings = settings
        self._model = _connect(settings)

    async def ask(self, prompt: Prompt, temperature: float | None) -> Reply:
        settings = ModelSettings(max_tokens=self._settings.reply_tokens)
        # Anthropic's current API takes no temperature.
        if temperature is not None and self._settings.api != "anthropic":
            settings["temperature"] = temperature
        system, parameters = prompt.system, models.ModelRequestParameters()
        if self._settings.mode == "schema" and prompt.functions:
            system += prompt.in_words()
            shape = OutputObjectDefinition(prompt.schema(), "reply", strict=False)
            parameters = models.ModelRequestParameters(output_mode="native", output_object=shape)
        elif prompt.functions:
            parameters = models.ModelRequestParameters(function_tools=_defined(prompt.functions))
        request = messages.ModelRequest(
            [messages.SystemPromptPart(system), messages.UserPromptPart(prompt.user)]
        )
        guess = len(system + prompt.user + json.dumps(prompt.schema())) // _CHARACTERS_PER_TOKEN
        try:
            async with asyncio.timeout(self._settings.timeout):
                response = await direct.model_request(
                    self._model,
                    [request],
                    model_settings=settings,
                    model_request_parameters=parameters,
                )
        except TimeoutError:
            waited = f"{self._settings.timeout:g} s"
            raise ModelError(f"{self._settings.model} did not answer in {waited}.") from None
        except (exceptions.AgentRunError, exceptions.UserError) as error:
            cause = str(error).replace(self._settings.key or "\0", "[key]")[:1000]
            raise ModelError(f"{self._settings.model} gave no answer: {cause}") from None
        return Reply(
            response.usage.total_tokens
            or guess + len(str(response.parts)) // _CHARACTERS_PER_TOKEN,
            response.text or "",
            [(call.tool_name, call.args) for call in response.tool_calls],
            response.finish_reason in ("length", "content_filter", "error"),
        )


def _defined(functions: Sequence[Function]) -> list[ToolDefinition]:
    # Strict mode would make every optional argument required. The gateway checks them anyway.
    return [
        ToolDefinition(
            name=each.name,
            description=each.description,
            parameters_json_schema=each.parameters,
            strict=False,
        )
        for each in functions
    ]


def _connect(settings: Planner) -> models.Model:
    """Both the URL and a key are always given, or the clients would take the environment's."""
    given: dict[str, Any] = {"api_key": settings.key or "none"}
    if settings.api == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        anthropic = AnthropicProvider(base_url=settings.url or "https://api.anthropic.com", **given)
        return AnthropicModel(settings.model, provider=anthropic)
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    openai = OpenAIProvider(base_url=settings.url or "https://api.openai.com/v1", **given)
    return OpenAIChatModel(settings.model, provider=openai)
