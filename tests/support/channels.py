"""Stand-ins for chat services and webhook receivers, on loopback.

Each follows its service's documented formats, limits and errors, and keeps in `messages` what a
person would see. What third parties report but the vendor does not confirm is a class attribute.
"""

import base64
import hmac
import html
import json
import re
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from standardwebhooks import Webhook, WebhookVerificationError

TOKEN = "t0ken-in-the-url"
SECRET = "fake secret for tests"


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    raw: bytes

    @property
    def json(self):
        return json.loads(self.raw)


@dataclass
class Message:
    text: str
    live: list = field(default_factory=list)  # mentions and markup that would take effect
    buttons: dict = field(default_factory=dict)  # label -> URL, or what a click sends back
    to: str | None = None
    key: str | None = None  # by which the service drops a repeat
    id: str | None = None
    request: Request | None = None


class Answer(Exception):
    def __init__(self, status, body="", headers=None):
        self.status, self.body, self.headers = status, body, headers or {}


def units(text):
    return len(text.encode("utf-16-le")) // 2


def nodes(value):
    """Every object within a JSON value."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from nodes(each)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        raw = self.rfile.read(int(headers["content-length"]))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), headers, raw)
        if answer := self.server.stand_in.answer(request):
            body = answer.body if isinstance(answer.body, str) else json.dumps(answer.body)
            self.send_response(answer.status)
            for name, value in (answer.headers | {"content-length": len(body.encode())}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body.encode())

    do_PATCH = do_POST

    def log_message(self, *args):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        pass  # a client that went away


class StandIn:
    """`script` holds what happens to the next messages: None (taken), "throttle", "refuse",
    "drop", "hang" or "stall" until `resume` (all after taking it), or an `Answer`."""

    kind = ""
    limits = ()  # (count, seconds), held to once `enforce_rate` is set
    enforce_rate = False
    hint = None  # the wait that its throttling names
    gives_id = False
    edits = False
    clicks = False

    def __init__(self):
        self.messages, self.requests, self.script = [], [], deque()
        self._lock = threading.Lock()
        self._times, self._closing = [], threading.Event()
        self.resume = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    @property
    def channel(self):
        """Its entry under `channels:`."""
        return {self.kind: self.section}

    @property
    def text(self):
        return "\n".join(message.text for message in self.messages)

    def trouble(self, message):
        if self.enforce_rate:
            now = time.monotonic()
            if any(sum(t > now - per for t in self._times) >= n for n, per in self.limits):
                return "throttle"
        return self.script.popleft() if self.script else None

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            try:
                message = self.read(request)
            except Answer as answer:
                return answer
            message.request = request
            if message.id:
                self.messages[[each.id for each in self.messages].index(message.id)] = message
                return self.taken(message)
            for earlier in self.messages if message.key else ():
                if earlier.key == message.key:
                    return self.taken(earlier)
            trouble = self.trouble(message)
            if isinstance(trouble, Answer):
                return trouble
            if trouble in ("throttle", "refuse"):
                return self.throttled() if trouble == "throttle" else self.refused()
            message.id = self.new_id(len(self.messages) + 1, request)
            self.messages.append(message)
            self._times.append(time.monotonic())
        if trouble == "hang":
            self._closing.wait(60)
        if trouble == "stall":
            self.resume.wait(60)
        return None if trouble in ("drop", "hang") else self.taken(message)

    def new_id(self, number, request):
        return str(number)


def need(condition, answer):
    if not condition:
        raise answer


class SlackHook(StandIn):
    kind, limits, hint = "slack", [(5, 5)], 2  # one a second, in short bursts

    @property
    def section(self):
        return {"url": f"{self.url}/services/T1/B1/{TOKEN}"}

    def error(self, name, status=400):
        return Answer(status, name)

    def read(self, request):
        need(request.path.endswith(TOKEN), self.error("invalid_token", 403))
        return self.shown(request.json)

    def shown(self, body):
        need(body.get("text"), self.error("no_text"))
        need(units(body["text"]) <= 40_000, self.error("msg_too_long"))
        live = re.findall(r"<[^>]*>", body["text"])
        if not (blocks := body.get("blocks")):
            live += re.findall(r"\*.+\*", body["text"]) if body.get("mrkdwn", True) else []
            return Message(html.unescape(body["text"]), live)
        bad = self.error("invalid_blocks")
        need(len(blocks) <= 50, bad)
        message = Message("", live)
        for block in blocks:
            most = {"header": 150, "section": 3000, "context": 2000, "actions": 75}[block["type"]]
            for node in nodes(block):
                if node["type"] in ("plain_text", "mrkdwn"):
                    need(0 < units(node["text"]) <= most, bad)
                    message.text += node["text"] + "\n"
                    live += [node["text"]] if node["type"] == "mrkdwn" else []
                elif node["type"] == "button":
                    need(len(node.get("url", "")) <= 3000, bad)
                    message.buttons[node["text"]["text"]] = node.get("url", node)
        return message

    def taken(self, message):
        return Answer(200, "ok")

    def throttled(self):
        return Answer(429, "rate_limited", {"Retry-After": self.hint})

    def refused(self):
        return self.error("channel_is_archived", 410)


class SlackBot(SlackHook):
    gives_id = edits = clicks = True

    @property
    def section(self):
        return {"token": TOKEN, "channel": "C1", "signing_secret": SECRET, "base_url": self.url}

    def error(self, name, status=None):
        return Answer(200, {"ok": False, "error": name})

    def read(self, request):
        need(request.headers["authorization"] == f"Bearer {TOKEN}", self.error("invalid_auth"))
        message = self.shown(body := request.json)
        message.to = body["channel"]
        message.id = body["ts"] if request.path == "/api/chat.update" else None
        return message

    def new_id(self, number, request):
        return f"1700000000.{number:04}00"

    def taken(self, message):
        return Answer(200, {"ok": True, "channel": message.to, "ts": message.id})


class FeishuBot(StandIn):
    kind, limits, error_status = "feishu", [(5, 1), (100, 60)], 200

    @property
    def section(self):
        return {"url": f"{self.url}/open-apis/bot/v2/hook/{TOKEN}", "secret": SECRET}

    def error(self, code, text, headers=None):
        return Answer(self.error_status, {"code": code, "msg": text}, headers)

    def read(self, request):
        body = request.json
        need(request.path.endswith(TOKEN), self.error(19001, "param invalid: token"))
        need(len(request.raw) <= 20_000, self.error(9499, "too large"))
        key = f"{body.get('timestamp')}\n{SECRET}".encode()
        signed = body.get("sign") == base64.b64encode(hmac.digest(key, b"", "sha256")).decode()
        fresh = signed and abs(int(body["timestamp"]) - time.time()) < 3600
        need(fresh, self.error(19021, "sign match fail"))
        return self.shown(body["card"])

    def shown(self, card):
        need(len(card["body"]["elements"]) <= 200, self.error(230099, "bad card"))
        message = Message("")
        for node in nodes([card.get("header"), card["body"]]):
            if "content" in node:
                message.text += node["content"] + "\n"
                message.live += [node["content"]] if node["tag"] != "plain_text" else []
            elif node.get("tag") == "button":
                (does,) = node["behaviors"]
                message.buttons[node["text"]["content"]] = does.get("default_url") or does["value"]
        return message

    def taken(self, message):
        return Answer(200, {"code": 0, "msg": "success", "data": {}})

    def throttled(self):
        return self.error(11232, "frequency limited")

    def refused(self):
        return self.error(19024, "Key Words Not Found")


class FeishuApp(FeishuBot):
    limits, error_status, hint = [(5, 1)], 400, 3
    gives_id = edits = clicks = True
    access_token = "t-1"
    verification_token = "verification-token"

    @property
    def section(self):
        return {
            "app_id": "cli_1",
            "app_secret": TOKEN,
            "chat_id": "oc_1",
            "encrypt_key": SECRET,
            "verification_token": self.verification_token,
            "base_url": self.url,
        }

    def read(self, request):
        body = request.json
        if request.path == "/open-apis/auth/v3/tenant_access_token/internal":
            need(body["app_secret"] == TOKEN, self.error(10014, "app secret invalid"))
            raise Answer(200, {"code": 0, "tenant_access_token": self.access_token, "expire": 7200})
        known = request.headers["authorization"] == f"Bearer {self.access_token}"
        need(known, self.error(99991663, "Invalid access token"))
        need(len(request.raw) <= 30_000, self.error(230025, "too long"))
        need(len(body.get("uuid", "")) <= 50, self.error(230001, "bad uuid"))
        message = self.shown(json.loads(body["content"]))
        if request.method == "PATCH":
            message.id = request.path.removeprefix("/open-apis/im/v1/messages/")
        else:
            message.to, message.key = body["receive_id"], body.get("uuid")
        return message

    def new_id(self, number, request):
        return f"om_{number}"

    def taken(self, message):
        return Answer(200, {"code": 0, "msg": "success", "data": {"message_id": message.id}})

    def throttled(self):
        return self.error(230020, "too frequent", {"x-ogw-ratelimit-reset": self.hint})

    def refused(self):
        return self.error(230002, "The bot is not in the group.")


class WeCom(StandIn):
    kind, limits = "wecom", [(20, 60)]

    @property
    def section(self):
        return {"url": f"{self.url}/cgi-bin/webhook/send?key={TOKEN}"}

    def error(self, code, text):
        return Answer(200, {"errcode": code, "errmsg": text})

    def read(self, request):
        need(request.query.get("key") == TOKEN, self.refused())
        text = request.json["text"]
        need(text["content"], self.error(44004, "empty content"))
        need(len(text["content"].encode()) <= 2048, self.error(40058, "exceed max length"))
        live = re.findall(r"<@[^>]*>", text["content"]) + text.get("mentioned_list", [])
        return Message(text["content"], live)

    def taken(self, message):
        return self.error(0, "ok")

    def throttled(self):
        return self.error(45009, "api freq out of limit")

    def refused(self):
        return self.error(93000, f"invalid webhook url, hint: [1700000000] key {TOKEN}")


class DingTalk(WeCom):
    kind, most_bytes = "dingtalk", 20_000

    @property
    def section(self):
        return {"url": f"{self.url}/robot/send?access_token={TOKEN}", "secret": SECRET}

    def read(self, request):
        query, body = request.query, request.json
        need(query.get("access_token") == TOKEN, self.error(400101, "access_token does not exist"))
        then = int(query.get("timestamp", 0))
        need(abs(then / 1000 - time.time()) < 3600, self.error(310000, "invalid timestamp"))
        digest = hmac.digest(SECRET.encode(), f"{then}\n{SECRET}".encode(), "sha256")
        need(
            query["sign"] == base64.b64encode(digest).decode(), self.error(310000, "sign not match")
        )
        need(len(request.raw) <= self.most_bytes, self.error(460101, "message too long"))
        return Message(body["text"]["content"], [body["at"]] if "at" in body else [])

    def taken(self, message):
        return self.error("0", "ok")  # as in the vendor's sample

    def throttled(self):
        return self.error(410100, "send too fast")

    def refused(self):
        return self.error(310000, "keywords not in content")


class Telegram(StandIn):
    kind, limits, hint = "telegram", [(5, 5), (20, 60)], 4
    gives_id = edits = clicks = True
    secret_token = "telegram-secret_1"

    @property
    def section(self):
        secrets = {"token": f"1:{TOKEN}", "secret_token": self.secret_token}
        return secrets | {"chat_id": -100, "base_url": self.url}

    def error(self, status, text, **more):
        return Answer(status, {"ok": False, "error_code": status, "description": text, **more})

    def read(self, request):
        need(request.path.startswith(f"/bot1:{TOKEN}/"), self.error(401, "Unauthorized"))
        body = request.json
        text, entities = body["text"], body.get("entities", [])
        need(0 < units(text) <= 4096, self.error(400, "Bad Request: message is too long"))
        within = all(e["offset"] + e["length"] <= units(text) for e in entities)
        need(within and len(entities) <= 100, self.error(400, "Bad Request: bad entities"))
        code = [e for e in entities if e["type"] in ("code", "pre")]
        live = [
            match[0]
            for match in re.finditer(r"(?<!\S)[@/][a-z]+", text)
            if not any(0 <= units(text[: match.start()]) - e["offset"] < e["length"] for e in code)
        ]
        rows = body.get("reply_markup", {}).get("inline_keyboard", [])
        buttons = {button["text"]: button["callback_data"] for row in rows for button in row}
        fit = all(len(data.encode()) <= 64 for data in buttons.values())
        need(fit, self.error(400, "Bad Request: BUTTON_DATA_INVALID"))
        message = Message(text, [text] if "parse_mode" in body else live, buttons)
        message.to = str(body["chat_id"])
        if request.path.endswith("/editMessageText"):
            message.id = str(body["message_id"])
            changed = self.messages[body["message_id"] - 1].text != text
            need(changed, self.error(400, "Bad Request: message is not modified"))
        return message

    def taken(self, message):
        return Answer(200, {"ok": True, "result": {"message_id": int(message.id)}})

    def throttled(self):
        return self.error(429, "Too Many Requests", parameters={"retry_after": self.hint})

    def refused(self):
        return self.error(403, "Forbidden: bot was blocked by the user")


class Discord(StandIn):
    kind, limits, hint = "discord", [(5, 2), (30, 60)], 1.5
    gives_id = edits = True

    @property
    def section(self):
        return {"url": f"{self.url}/api/webhooks/1/{TOKEN}"}

    def read(self, request):
        hook, _, edited = request.path.partition("/messages/")
        need(hook.endswith(TOKEN), Answer(401, {"code": 50027, "message": "Invalid Webhook Token"}))
        body = request.json
        content = body["content"]
        need(0 < units(content) <= 2000, Answer(400, {"code": 50035, "message": "Invalid Body"}))
        content = re.sub(r"\A\*\*(.*)\*\*\n", r"\1\n", content)  # a heading
        bare = re.sub(r"\\.|(?<!\S)https?://[^\s<\[]+", "x", content)
        live = re.findall(r"[*_~|`\[<]|^ *[>#-]", bare, re.MULTILINE)
        if body.get("allowed_mentions") != {"parse": []}:
            live += re.findall(r"@everyone|@here", content)
        return Message(re.sub(r"\\([^\w\s]|_)", r"\1", content), live, id=edited or None)

    def taken(self, message):
        waits = message.request.method == "PATCH" or message.request.query.get("wait") == "true"
        return Answer(200, {"id": message.id}) if waits else Answer(204)

    def throttled(self):
        body = {"message": "You are being rate limited.", "retry_after": self.hint, "global": False}
        return Answer(429, body, {"Retry-After": 2})

    def refused(self):
        return Answer(404, {"code": 10015, "message": "Unknown Webhook"})


class Teams(StandIn):
    kind, limits = "teams", [(4, 1)]

    @property
    def section(self):
        return {"url": f"{self.url}/workflows/1/triggers/manual/paths/invoke?sp=%2Frun&sig={TOKEN}"}

    def read(self, request):
        allowed = request.query.get("sig") == TOKEN and "authorization" not in request.headers
        need(allowed, Answer(401, {"error": {"code": "AuthorizationFailed"}}))
        # The posting step fails after the trigger has answered.
        need(max(len(request.raw), 2 * units(request.raw.decode())) <= 28_000, Answer(202))
        card = request.json["attachments"][0]["content"]
        texts = [node for node in nodes(card["body"]) if "text" in node]
        text = "\n".join(node["text"] for node in texts)
        live = [node["text"] for node in texts if node["type"] != "TextRun"]
        live += re.findall(r"\{\{(?:DATE|TIME)\(", text) + list(card.get("msteams", ()))
        return Message(text, live, {each["title"]: each["url"] for each in card["actions"]})

    def taken(self, message):
        return Answer(202, "", {"x-ms-workflow-run-id": "run1"})

    def throttled(self):
        return Answer(429)

    def refused(self):
        return Answer(400, {"error": {"code": "WorkflowTriggerIsNotEnabled", "message": "Off."}})


class Receiver(StandIn):
    """Checks each request with the `standardwebhooks` verifier. Its text is the JSON's values."""

    kind, hint, gives_id = "webhook", 1, True
    secret = "whsec_" + base64.b64encode(b"fake secret for tests only").decode()
    dedupes = False

    @property
    def section(self):
        return {"url": f"{self.url}/hook/{TOKEN}", "secret": self.secret, "dedupes": self.dedupes}

    def read(self, request):
        need(request.path.endswith(TOKEN), Answer(404))
        try:
            event = Webhook(self.secret).verify(request.raw, request.headers)
        except WebhookVerificationError as error:
            raise Answer(401, str(error)) from None
        values = (value for node in nodes(event) for value in node.values())
        text = "\n".join(str(value) for value in values if not any(nodes(value)))
        return Message(text, key=request.headers["webhook-id"] if self.dedupes else None)

    def new_id(self, number, request):
        return request.headers["webhook-id"]

    def taken(self, message):
        return Answer(204)

    def throttled(self):
        return Answer(429, "", {"Retry-After": self.hint})

    def refused(self):
        return Answer(410, "gone")


CHATS = [SlackHook, SlackBot, FeishuBot, FeishuApp, DingTalk, WeCom, Telegram, Discord, Teams]
