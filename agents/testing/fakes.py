"""Python functions that stand in for tools and channels, behind a loopback HTTP server."""

import asyncio
import inspect
import json
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import quote, unquote

from reachbus.config.tools import Channel, Tool


@dataclass(frozen=True)
class Reply:
    """What a fake returns to answer with an HTTP status other than 200."""

    status: int
    body: Any = None


class Fakes:
    def __init__(self, tools: Mapping[str, Callable[..., Any]], real: Collection[str]) -> None:
        self.tools = dict(tools)
        self.received: defaultdict[tuple[str, str], list[Any]] = defaultdict(list)
        self.errors: list[str] = []
        self._real = real
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                _, section, name = self.path.split("/")
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, body = answer(section, unquote(name), json.loads(sent or "{}"))
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: Any, **__: Any) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 1024

        self._server = Server(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def put_into(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """The same configuration, with nothing left that reaches the world, but for `real`."""
        tools, channels = config.get("tools") or {}, config.get("channels") or {}
        if unknown := {*self.tools} - {*tools} | {*self._real} - {*tools, *channels}:
            raise ValueError(f"The configuration does not declare {', '.join(sorted(unknown))}.")
        faked = {name: section for name, section in config.items() if name != "servers"}
        faked["tools"] = {name: self._tool(name, tool) for name, tool in tools.items()}
        faked["channels"] = {name: self._channel(name, c) for name, c in channels.items()}
        return faked

    def _tool(self, name: str, tool: dict[str, Any]) -> dict[str, Any]:
        if name in self._real:
            return tool
        kept = {field: value for field, value in tool.items() if field in Tool.model_fields}
        http = {"method": "POST", "url": self._url("tools", name)}
        # The fake is retried, or not, just as the real one would be.
        if isinstance(real := tool.get("http"), dict):
            kept.setdefault("idempotent", real.get("method", "GET").upper() in ("GET", "HEAD"))
            if header := real.get("idempotency_header"):
                http["idempotency_header"] = header
        return kept | {"http": http}

    def _channel(self, name: str, channel: dict[str, Any]) -> dict[str, Any]:
        if name in self._real:
            return channel
        fields = Channel.model_fields.keys() - {"template"}  # a template fits only its own kind
        kept = {field: value for field, value in channel.items() if field in fields}
        return kept | {"webhook": {"url": self._url("channels", name)}}

    def _url(self, section: str, name: str) -> str:
        return f"http://127.0.0.1:{self._server.server_port}/{section}/{quote(name, safe='')}"

    def _answer(self, section: str, name: str, sent: Any) -> tuple[int, bytes]:
        self.received[section, name].append(sent)
        if section == "channels":
            return 200, b"{}"
        if name not in self.tools:
            return 400, json.dumps(f"This test gives no fake for the tool {name}.").encode()
        try:
            value = self.tools[name](**sent)
            if inspect.iscoroutine(value):
                value = asyncio.run(value)
            reply = value if isinstance(value, Reply) else Reply(200, value)
            return reply.status, json.dumps(reply.body).encode()
        except Exception as error:
            self.errors.append(f"The fake for {name} raised:\n{traceback.format_exc()}")
            return 500, json.dumps(repr(error)).encode()
