"""The callbacks that Slack, Feishu and Telegram send for a click, as (headers, body)."""

import base64
import hashlib
import hmac
import json
import time
from urllib.parse import urlencode

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from support.channels import SECRET, FeishuApp, Telegram


def slack_signed(form, secret=SECRET, age=0):
    body, then = urlencode(form).encode(), str(int(time.time()) - age)
    digest = hmac.digest(secret.encode(), f"v0:{then}:".encode() + body, "sha256")
    return {"x-slack-request-timestamp": then, "x-slack-signature": f"v0={digest.hex()}"}, body


def slack(button, account, secret=SECRET, age=0):
    payload = {"type": "block_actions", "user": {"id": account}, "actions": [button]}
    return slack_signed({"payload": json.dumps(payload)}, secret, age)


def feishu_encrypted(event):
    plain, iv = json.dumps(event).encode(), bytes(range(16))
    pad = 16 - len(plain) % 16
    key = hashlib.sha256(SECRET.encode()).digest()
    data = Cipher(algorithms.AES(key), modes.CBC(iv)).encryptor().update(plain + bytes([pad] * pad))
    return json.dumps({"encrypt": base64.b64encode(iv + data).decode()}).encode()


def feishu(button, account, secret=SECRET, token=FeishuApp.verification_token):
    header = {"event_id": "e1", "event_type": "card.action.trigger", "token": token}
    event = {"operator": {"open_id": account}, "action": {"tag": "button", "value": button}}
    body = feishu_encrypted({"schema": "2.0", "header": header, "event": event})
    return {
        "x-lark-request-timestamp": "1700000000",
        "x-lark-request-nonce": "n1",
        "x-lark-signature": hashlib.sha256(f"1700000000n1{secret}".encode() + body).hexdigest(),
    }, body


def telegram(button, account, secret=Telegram.secret_token):
    query = {"id": "9", "from": {"id": int(account)}, "chat_instance": "5", "data": button}
    body = json.dumps({"update_id": 1, "callback_query": query}).encode()
    return {"x-telegram-bot-api-secret-token": secret}, body


def click(service, button, account, **options):
    by_kind = {"slack": slack, "feishu": feishu, "telegram": telegram}
    return by_kind[service.kind](button, account, **options)
