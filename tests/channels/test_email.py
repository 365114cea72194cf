import csv
import io
import ssl

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from reachbus.adapters.attempt import File
from reachbus.adapters.faults import NotSent, Refused
from reachbus.bus.errors import ReachError
from reachbus.bus.notification import Table
from support.channels_items import item
from support.channels_smtp import MailServer

HEADERS = {"From", "To", "Subject", "Date", "Message-ID", "Auto-Submitted", "MIME-Version"}
PNG = File("图 1.png", b"\x89PNG\r\n\x1a\n" + bytes(300))


@pytest.fixture
def server(start):
    return start(MailServer)


def html(mail):
    return mail.get_body(("html",)).get_content()


@pytest.mark.parametrize(
    "subject",
    [
        "Hello\n",
        "Hello\r\nBcc: thief@example.com",
        "=?utf-8?q?a=0D=0AX-Extra:_1?=",
        "=\x00?utf-8?q?a=0D=0AX-Extra:_1?=",
        "Hello\u2028X-Extra: 1\x85",
        "汉字" * 2000,
    ],
    ids=range(6),
)
async def test_one_subject_line_and_no_added_header(server, bind, subject):
    for said in (item("body", title=subject), item(subject, files=[File(subject, b"1")])):
        await bind(server).send([said], "k")
    for mail, envelope in zip(server.mails, server.envelopes, strict=True):
        assert sorted(mail.keys()) == sorted([*HEADERS, "Content-Type"])
        assert mail["Subject"].isprintable() and mail["Subject"][0] == subject[0]
        assert not any("X-Extra" in part or part.defects for part in mail.walk())
        assert envelope.rcpt_tos == ["ops@example.com"]
        assert envelope.content.isascii()


async def test_a_report_has_inline_images_attachments_and_escaped_html(server, bind):
    files = [PNG, File("../notes.eml", b"x: y\n"), File("a.svg", b"<svg/>")]
    evil = '<img src="https://evil.example/x">'
    said = item(
        f"{evil}\nline", title=evil, figures={evil: evil}, files=files, priority="operation"
    )
    await bind(server).send([said], "k")
    (mail,) = server.mails
    (image,) = (part for part in mail.walk() if part.get_content_disposition() == "inline")
    assert (image.get_filename(), image.get_content()) == (PNG.name, PNG.data)
    assert f'src="cid:{image["Content-ID"].strip("<>")}"' in html(mail)
    assert html(mail).count("<img") == 1 and "<br>" in html(mail)
    attached = {part.get_filename(): part.get_content() for part in mail.iter_attachments()}
    assert attached == {".._notes.eml": b"x: y\n", "a.svg": b"<svg/>"}
    assert (mail["From"], mail["Importance"]) == ("Shop <shop@example.com>", "high")


async def test_a_long_table_is_attached_without_formulas(server, bind):
    rows = [["=1+1", -5], [" @SUM(A1)", None], ["a;=1", 1.5], *[["汉", n] for n in range(300)]]
    await bind(server).send([item(table=Table(["+name", "n"], rows))], "k")
    (sheet,) = server.mails[0].iter_attachments()
    read = list(csv.reader(io.StringIO(sheet.get_payload(decode=True).decode("utf-8-sig"))))
    assert read[:3] == [["'+name", "n"], ["'=1+1", "-5"], ["' @SUM(A1)", ""]]
    assert read[-1] == ["汉", "299"]
    assert "first 200 of 303 rows" in html(server.mails[0])


async def test_an_html_template_escapes_values_and_can_show_images(server, bind):
    template = '<h1>{{ text }}</h1>{% for f in files[:1] %}<img src="cid:{{ f.cid }}">{% endfor %}'
    await bind(server, template=template).send([item("<b>", files=[PNG, PNG])], "k")
    assert html(server.mails[0]).startswith("<h1>&lt;b&gt;</h1><img")
    places = [part.get_content_disposition() for part in server.mails[0].walk()]
    assert list(filter(None, places)) == ["inline", "attachment"]


@pytest.mark.parametrize(
    "address",
    [
        "thief@evil.example,a@example.com",
        "thief%evil.example@example.com",
        "evil.example!thief@example.com",
        '"thief@evil.example"@example.com',
        "<thief@evil.example> a@example.com",
        "=?utf-8?q?a=0D=0A?=@example.com",
        "a@example.com\n",
        "a" * 65 + "@example.com",
        "",
    ],
)
async def test_a_recipient_is_one_plain_address(server, bind, address):
    with pytest.raises(ReachError, match="one plain email address"):
        bind(server).check(item(to=[address]).notification)
    with pytest.raises(Refused):
        await bind(server).send([item(to=[address])], "k")


async def test_somebody_must_receive_it(server, bind):
    with pytest.raises(ReachError, match="name a recipient"):
        bind(server, {"to": []}).check(item().notification)


async def test_each_recipient_has_a_reply_of_their_own(server, bind):
    server.recipient_replies = {"gone@x.example": "550 5.1.1 No user", "full@x.example": "452 Full"}
    channel = bind(server)
    with pytest.raises(Refused, match="No user"):
        await channel.send([item(to=["gone@x.example"])], "k")
    with pytest.raises(NotSent, match="452"):
        await channel.send([item(to=["o'neil+a@x.example", "full@x.example"])], "k")
    assert not server.mails
    accepted = await channel.send([item(to=["o'neil+a@x.example", "gone@x.example"])], "k")
    assert server.envelopes[0].rcpt_tos == ["o'neil+a@x.example"]
    assert accepted.detail == {"refused": {"gone@x.example": "550 5.1.1 No user"}}


async def test_addresses_outside_ascii_need_the_servers_support(start, server, bind):
    said = item(to=["张三@例子.example"], title="你好")
    with pytest.raises(Refused, match="SMTPUTF8"):
        await bind(server).send([said], "k")
    modern = start(MailServer, enable_SMTPUTF8=True)
    await bind(modern).send([said], "k")
    assert modern.envelopes[0].rcpt_tos == ["张三@例子.example"]


async def test_a_message_past_the_servers_size_is_refused(start, bind):
    with pytest.raises(Refused, match="552"):
        await bind(start(MailServer, data_size_limit=5000)).send([item("x" * 6000)], "k")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Requiring AUTH")
@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
async def test_tls_is_verified_before_the_password_is_sent(start, bind, tmp_path, scheme):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    passwords = []

    def authenticate(server, session, envelope, mechanism, login):
        passwords.append(login.password)
        return AuthResult(success=login == (b"me@x", b"p@ss/word"), handled=False)

    tls = {"tls_context": context} if scheme == "smtp" else {"implicit_tls": context}
    server = start(
        MailServer, authenticator=authenticate, auth_required=True, auth_require_tls=False, **tls
    )
    url = f"{scheme}://me%40x:p%40ss%2Fword@127.0.0.1:{server.port}"
    with pytest.raises(NotSent, match="certificate"):
        await bind(server, {"url": url, "starttls": True}).send([item()], "k")
    assert not passwords
    section = {"url": url, "starttls": True, "ca": "ca.pem"}
    await bind(server, section).send([item()], "k")
    with pytest.raises(Refused, match="535"):
        await bind(server, section | {"url": url.replace("word", "code")}).send([item()], "k")
    assert len(server.mails) == 1


async def test_a_relay_that_offers_no_tls_gets_nothing_where_tls_is_required(server, bind):
    with pytest.raises(Refused, match="STARTTLS"):
        await bind(server, {"starttls": True}).send([item()], "k")
