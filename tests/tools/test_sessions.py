import asyncio
import base64
import stat

import pytest
from aiohttp import web

from reachbus.adapters.faults import NotSent, Refused, Uncertain
from support.tools import Bench


class Erp:
    """Hands out sessions, and can forget them."""

    def __init__(self):
        self.logins, self.orders, self.valid = 0, 0, set()
        self.refresh_token = "refresh-0"
        self.lifetime = 3600
        self.refusal = {"status": 401}

    def issue(self):
        self.logins += 1
        self.valid.add(token := f"session-token-{self.logins:04}")
        return token

    async def __call__(self, request):
        form = await request.post()
        if request.path == "/oauth":
            expected = "Basic " + base64.b64encode(b"shop:s%3Acret-1").decode()
            stale = form.get("refresh_token", self.refresh_token) != self.refresh_token
            if request.headers.get("Authorization") != expected or stale:
                self.logins += 1
                return web.json_response({"error": "invalid_grant"}, status=400)
            body = {"access_token": self.issue(), "expires_in": self.lifetime}
            self.refresh_token = f"refresh-{self.logins}"
            return web.json_response(body | {"refresh_token": self.refresh_token})
        if request.path == "/token":
            return web.json_response({"data": {"token": self.issue()}})
        if request.path == "/login":
            if (form.get("csrf"), form.get("password")) != ("c&1", "hunter-22"):
                page = '<input type=hidden name=csrf value="c&amp;1"><input type=password>'
                return web.Response(text=page, headers={"Set-Cookie": "guest=1"})
            cookie = f"sid={self.issue()}; Path=/; HttpOnly"
            return web.Response(status=302, headers={"Location": "/me", "Set-Cookie": cookie})
        token = request.cookies.get("sid") or request.headers.get("Authorization", "")[7:]
        if token not in self.valid:
            return web.Response(**self.refusal)
        self.orders += request.method == "POST"
        if request.path == "/order-then-expire":
            self.valid.clear()
            return web.Response(status=303, headers={"Location": "/me"})
        return web.json_response({"token": token})


def oauth(url, **more):
    client = {"token_url": f"{url}/oauth", "client_id": "shop", "client_secret": "s:cret-1"}
    return {"oauth2": client | more}


def token(url):
    return {"token": {"url": f"{url}/token", "token": "data.token"}}


def cookie(url, password="hunter-22"):
    page = f"{url}/login"
    return {"cookie": {"url": page, "page": page, "fields": {"password": password}}}


def ordering(url, auth, path="/orders"):
    return {"http": {"method": "POST", "url": url + path, "auth": auth}}


@pytest.mark.parametrize(
    ("way", "more", "refusal"),
    [
        (oauth, {}, {"status": 401}),
        (
            oauth,
            {},
            {"status": 403, "headers": {"WWW-Authenticate": 'Bearer error="invalid_token"'}},
        ),
        (token, {"expired": "body.code == 42001"}, {"status": 403, "text": '{"code": 42001}'}),
        (token, {"expired": "body.code == 42001"}, {"status": 200, "text": '{"code": 42001}'}),
        (token, {"login_page": "/sso"}, {"status": 302, "headers": {"Location": "/sso?next=1"}}),
        (cookie, {}, {"status": 303, "headers": {"Location": "/login?next=/orders"}}),
    ],
)
async def test_a_hundred_calls_on_two_tools_cause_one_login_each_time(bench, way, more, refusal):
    url = await bench.serve(erp := Erp())
    erp.refusal = refusal
    auth = way(url) | more | {"verify": f"{url}/me"}
    bench.configure({"a": ordering(url, auth), "b": ordering(url, auth, "/other")})
    for turn in (1, 2):
        results = await asyncio.gather(*(bench.call(name) for name in "ab" * 50))
        assert results == [{"token": "[secret]"}] * 100
        assert (erp.logins, erp.orders) == (turn, 100 * turn)
        erp.valid.clear()


async def test_an_ordinary_403_causes_no_login_and_a_lasting_401_only_one(bench):
    url = await bench.serve(erp := Erp())
    tool = await bench.tool(**ordering(url, oauth(url)))
    erp.valid = type("Forgetful", (set,), {"add": lambda *_: None})()
    for status, logins in ((403, 1), (401, 2)):
        erp.refusal = {"status": status}
        with pytest.raises(Refused, match=str(status)):
            await bench.call(tool)
        assert erp.logins == logins


async def test_a_write_is_not_replayed_when_the_session_ends_after_it(bench):
    url = await bench.serve(erp := Erp())
    tool = await bench.tool(**ordering(url, cookie(url), "/order-then-expire"))
    assert (tool.rate.count, tool.rate.per, tool.rate.jitter > 0) == (1, 1, True)
    with pytest.raises(Uncertain):
        await bench.call(tool)
    assert erp.orders == 1


async def test_a_token_is_renewed_before_it_expires(bench):
    url = await bench.serve(erp := Erp())
    erp.lifetime = 0.000001
    tool = await bench.tool(**ordering(url, oauth(url)))
    await bench.call(tool)
    await bench.call(tool)
    assert (erp.logins, erp.orders) == (2, 2)


async def test_a_rotated_refresh_token_serves_other_gateways_and_the_next_start(bench):
    url = await bench.serve(erp := Erp())
    spec = ordering(url, oauth(url, refresh_token="refresh-0"))
    async with Bench(bench.folder) as second:
        await asyncio.gather(*[each.call(await each.tool(**spec)) for each in (bench, second)])
    assert (erp.logins, erp.orders) == (2, 2)
    (saved,) = bench.folder.glob(".reach/sessions/*.token")
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600


async def test_a_failed_login_is_tried_once_and_sends_nothing(bench):
    url = await bench.serve(erp := Erp())
    tool = await bench.tool(**ordering(url, oauth(url, client_secret="mistaken")))
    faults = await asyncio.gather(*(bench.call(tool) for _ in range(20)), return_exceptions=True)
    assert {(type(fault), "invalid_grant" in str(fault)) for fault in faults} == {(NotSent, True)}
    assert (erp.logins, erp.orders) == (1, 0)
    with pytest.raises(NotSent, match="login form came back"):
        await bench.call(await bench.tool(**ordering(url, cookie(url, "mistaken"))))


async def test_fixed_credentials_can_differ_by_agent(bench):
    seen = []

    async def handler(request):
        seen.append(request)
        return web.json_response([request.query_string, *request.headers.values()])

    auth_for = {
        "a": {"api_key": {"value": "key-for-a"}},
        "b": {"api_key": {"query": "key", "value": "key-for-b"}},
        "c": {"basic": {"username": "carol", "password": "key-for-c"}},
    }
    tool = await bench.tool(http={"url": await bench.serve(handler), "auth_for": auth_for})
    for agent in "abc":
        assert "[secret]" in str(await bench.call(tool, agent=agent))
    assert (seen[0].headers["X-API-Key"], seen[1].query["key"]) == ("key-for-a", "key-for-b")
    assert base64.b64decode(seen[2].headers["Authorization"][6:]) == b"carol:key-for-c"
    with pytest.raises(Refused, match="no credentials for d"):
        await bench.call(tool, agent="d")


async def test_a_saved_refresh_token_is_hidden_when_the_server_echoes_it(bench):
    async def server(request):
        given = (await request.post()).get("refresh_token")
        if given == "rotated-refresh-token":
            return web.Response(status=400, text=f"Invalid refresh token: {given}")
        return web.json_response({"access_token": "a", "refresh_token": "rotated-refresh-token"})

    url = await bench.serve(server)
    spec = ordering(url, oauth(url, refresh_token="refresh-0"))
    await bench.call(await bench.tool(**spec))
    async with Bench(bench.folder) as restarted:
        with pytest.raises(NotSent, match=r"Invalid refresh token: \[secret\]"):
            await restarted.call(await restarted.tool(**spec))


async def test_a_key_in_the_logins_own_headers_is_hidden(bench):
    async def server(request):
        return web.Response(status=403, text=f"Unknown key {request.headers['X-App-Key']}")

    url = await bench.serve(server)
    login = {"url": url, "headers": {"X-App-Key": "written-out-key"}}
    with pytest.raises(NotSent, match=r"Unknown key \[secret\]"):
        await bench.call(await bench.tool(**ordering(url, {"token": login})))
