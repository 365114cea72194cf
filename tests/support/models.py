"""A scripted model behind OpenAI's Chat Completions and Anthropic's Messages, on loopback."""

import json
import re
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Say:
    """One reply. `calls` are (name, arguments); arguments given as text are sent as they are."""

    text: str | None = None
    calls: list = field(default_factory=list)
    cut_off: bool = False
    tokens: int = 100
    status: int = 200


def call(name, /, **arguments):
    return Say(calls=[(name, arguments)])


class ModelServer:
    """`answer(body)` gives a `Say` for each request. `received` has their bodies and headers."""

    def __init__(self, answer):
        self.received = []
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                outer.received.append((body, self.headers))
                anthropic = self.path.startswith("/v1/messages")
                assert anthropic or self.path == "/v1/chat/completions", self.path
                names = [tool.get("function", tool)["name"] for tool in body.get("tools", ())]
                if all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names):
                    say = answer(body)
                else:
                    say = Say("A tool's name does not match the pattern.", status=400)
                if say.status != 200:
                    reply = {"error": {"type": "invalid_request_error", "message": say.text}}
                else:
                    reply = (_message if anthropic else _completion)(body["model"], say)
                data = json.dumps(reply).encode()
                self.send_response(say.status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        self._server = Server(("127.0.0.1", 0), Handler)
        self.root = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.root}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def _completion(model, say):
    message = {"role": "assistant", "content": say.text}
    if say.calls:
        message["tool_calls"] = [
            {
                "id": f"call_{uuid.uuid4().hex}",
                "type": "function",
                "function": {
                    "name": name,
                    "arguments": args if isinstance(args, str) else json.dumps(args),
                },
            }
            for name, args in say.calls
        ]
    reason = "length" if say.cut_off else "tool_calls" if say.calls else "stop"
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": 1700000000,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": say.tokens, "completion_tokens": 0, "total_tokens": say.tokens},
    }


def _message(model, say):
    content = [{"type": "text", "text": say.text}] if say.text else []
    content += [
        {"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": args}
        for index, (name, args) in enumerate(say.calls)
    ]
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": "max_tokens" if say.cut_off else "tool_use" if say.calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": say.tokens, "output_tokens": 0},
    }
