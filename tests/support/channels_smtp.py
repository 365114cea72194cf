"""A real SMTP server (aiosmtpd) on loopback, with the same face as the chat stand-ins."""

import asyncio
import email
import email.policy
import threading
from collections import deque

from aiosmtpd.smtp import SMTP

from support.channels import Message, StandIn


class MailServer(StandIn):
    kind, gives_id = "email", True

    def __init__(self, implicit_tls=None, **options):
        self.messages, self.mails, self.script = [], [], deque()
        self.envelopes, self.recipient_replies = [], {}
        self._loop = loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=loop.run_forever, daemon=True)
        self._thread.start()
        listen = loop.create_server(
            lambda: SMTP(self, hostname="mail.test", **options), "127.0.0.1", 0, ssl=implicit_tls
        )
        self._server = asyncio.run_coroutine_threadsafe(listen, loop).result()
        self.port = self._server.sockets[0].getsockname()[1]

    def close(self):
        async def stop():
            self._server.close()
            sessions = asyncio.all_tasks() - {asyncio.current_task()}
            for task in sessions:
                task.cancel()
            await asyncio.gather(*sessions, return_exceptions=True)

        if self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(stop(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    @property
    def section(self):
        url = f"smtp://127.0.0.1:{self.port}"
        return {"url": url, "from": "Shop <shop@example.com>", "to": "ops@example.com"}

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.recipient_replies:
            envelope.rcpt_tos.append(address)
        return self.recipient_replies.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        trouble = self.script.popleft() if self.script else None
        if trouble in ("throttle", "refuse"):
            return "451 4.7.0 Try later" if trouble == "throttle" else "554 5.7.1 Refused by policy"
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        text = mail.get_body(("plain", "html")).get_content().replace("\r\n", "\n")
        self.mails.append(mail)
        self.envelopes.append(envelope)
        self.messages.append(Message(text, id=mail["Message-ID"].strip()))
        if trouble == "drop":
            server.transport.abort()
        if trouble == "hang":
            await asyncio.sleep(60)
        return "250 Queued"
