import asyncio
import contextlib
import re
import signal
import subprocess

import httpx
import pytest

from reachbus.agents.testing.stack import REACH, end
from support import channels_clicks as clicks
from support.console import Console
from support.oidc import Provider
from support.stack import eventually, free_port
from support.target import Target, awaiting_approval, command

NO_MCP = "import sys; sys.modules['mcp'] = None"
PAGES = "/ /traces /search /approvals /contests /tasks /schedules /deliveries /tools /dead-letters"


async def test_every_page_needs_a_login(stack):
    async with stack.http() as nobody:
        for path in [*PAGES.split(), "/traces/x", "/approvals/x", "/tasks/x"]:
            assert (await nobody.get(path)).headers["location"].startswith("/login"), path
        policy = (await nobody.get("/login")).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


async def test_a_link_works_once_and_logging_out_ends_the_session(stack):
    link = stack.cli("login", "bob").stdout.strip()
    async with stack.http() as client:
        tries = await asyncio.gather(*(client.get(link) for _ in range(5)))
    assert sorted(each.status_code for each in tries) == [303, 403, 403, 403, 403]
    async with stack.visit("bob") as bob:
        copied = {"Cookie": "=".join(*bob.cookies.items())}
        await bob.post("/logout", data={"csrf": bob.csrf})
        assert (await bob.get("/traces", headers=copied)).status_code == 303


@pytest.mark.parametrize("to", ["//example.com", "https://example.com", "/\\example.com", "/\t/a"])
async def test_a_login_leads_to_no_other_site(stack, to):
    async with stack.http() as client:
        await client.get("/login", params={"next": to})
        assert (await client.get(await stack.login_link("bob"))).headers["location"] == "/"


async def test_a_form_must_come_from_its_own_session_s_page(stack, alice):
    job = await alice.start("refund.issue", {"to": "forms"})
    await awaiting_approval(stack, id=job.id)
    path = f"/approvals/{job.id}/reject"
    async with stack.visit("bob") as bob, stack.visit("carol") as carol:
        for response in (
            await bob.post(path),
            await bob.post(path, data={"csrf": carol.csrf}),
            await bob.post(path, data={"csrf": bob.csrf}, headers={"Sec-Fetch-Site": "same-site"}),
            await carol.post(path, data={"csrf": carol.csrf}),
            await carol.post("/switch/pause", data={"csrf": carol.csrf, "name": "flaky"}),
            await carol.get("/dead-letters"),
        ):
            assert response.status_code == 403
        assert (await carol.get(f"/approvals/{job.id}")).status_code == 404
        assert await job.state() == "awaiting_approval"
        assert (await bob.post(path, data={"csrf": bob.csrf})).status_code == 303
        assert (await bob.post(path, data={"csrf": bob.csrf})).status_code == 409


@pytest.fixture(scope="module")
def provider():
    with Provider("reach", "hush") as provider:
        yield provider


@pytest.fixture(scope="module")
def office(provider, tmp_path_factory):
    """An installation without the `mcp` extra, whose configuration these tests may change."""
    oidc = {"issuer": provider.issuer, "client_id": "reach", "client_secret": "${SECRET}"}
    users = {"ann": {"login": "ann@example.com", "tools": ["*"]}, "bob": {}}
    (hook := tmp_path_factory.mktemp("no-mcp") / "sitecustomize.py").write_text(NO_MCP)
    env = {"SECRET": "hush", "PYTHONPATH": str(hook.parent)}
    with Console({"users": users, "console": {"oidc": oidc}}, env=env) as stack:
        yield stack


async def at_provider(client, provider, **claims):
    """Where the provider sends the browser back to."""
    provider.claims = {"email": "ann@example.com", "email_verified": True} | claims
    there = (await client.get("/login/oidc")).headers["location"]
    return (await client.get(there)).headers["location"]


async def test_a_user_logs_in_through_oidc_and_sees_empty_pages(office, provider):
    provider.signer = provider.key
    async with office.http() as client, office.http() as other:
        back = await at_provider(client, provider)
        await other.get("/login/oidc")
        assert "did not begin in this browser" in (await other.get(back)).text
        assert (await client.get(back)).status_code == 303
        for path in PAGES.split()[:-1]:
            page = (await client.get(path)).text
            assert "<span>ann</span>" in page
            assert "card empty" in page, path


@pytest.mark.parametrize(
    ("claims", "words"),
    [
        ({"email_verified": False}, "has not verified"),
        ({"email": "eve@example.com"}, "No user"),
        ({"email": None}, "has no `email`"),
        ({"aud": "another", "azp": "reach"}, "failed"),
        ({"iss": "https://example.com"}, "failed"),
        ({"nonce": "another"}, "failed"),
        ({"exp": 1}, "failed"),
        ({}, "failed"),  # signed with another key
    ],
)
async def test_oidc_lets_nobody_else_in(office, provider, claims, words):
    provider.signer = provider.key if claims else provider.new_key()
    async with office.http() as client:
        assert words in (await client.get(await at_provider(client, provider, **claims))).text
        assert (await client.get("/traces")).status_code == 303


async def test_a_removed_user_s_token_stays_dead_when_the_name_comes_back(office):
    config = office.config
    async with office.visit("bob") as session:
        assert (await office.api("bob", "GET", "/me")).status_code == 200
        for users in ({"ann": config["users"]["ann"]}, config["users"]):
            office.apply(config | {"users": users})
            assert (await office.api("bob", "GET", "/me")).status_code == 401
            assert (await session.get("/traces")).status_code == 303
    async with office.http(office.cli("token", "bob").stdout.strip()) as client:
        assert (await client.get("/api/me")).json()["name"] == "bob"


async def test_the_public_url_is_in_links_cards_and_callbacks(office):
    url, config = "https://reach.example.com", office.config
    with Target() as target:
        job = {"job": {"callback": {"secret": "s"}}, "http": {"callback_field": "callback"}}
        tools = target.tools(slow=job | {"approval": {"approvers": ["bob"], "channel": "ops"}})
        public = {"tools": tools, "channels": target.channels("ops"), "console": {"url": f"{url}/"}}
        office.apply(config | public)
        async with office.connect("ann") as ann:
            id = (await ann.start("slow")).id
        assert f"{url}/approvals/{id}" in str(await target.told("ops", id))
        await command(office, "approve", by="bob", id=id)
        await target.reached("slow")
        assert target.args("slow") == [{"callback": f"{url}/callbacks/jobs/{id}"}]
    link = await office.login_link("ann")
    async with office.http() as client:
        cookies = (await client.get(link.removeprefix(url))).headers.get_list("set-cookie")
    assert re.fullmatch(r"__Host-.*HttpOnly.*SameSite=lax; Secure", cookies[-1])
    office.apply(config)


async def test_a_click_on_a_card_comes_through(office):
    config = office.config
    slack = {"url": f"http://127.0.0.1:{free_port()}/", "signing_secret": "hush"}
    users = config["users"] | {"bob": {"accounts": {"ops": "U1"}}}
    office.apply(config | {"users": users, "channels": {"ops": {"slack": slack}}})
    async with office.connect("ann") as ann, office.http() as client:
        asking = asyncio.create_task(ann.confirm("Click?", approvers=["bob"]))
        id = (await awaiting_approval(office, summary="Click?"))["id"]
        for secret, status in (("wrong", 401), ("hush", 200)):
            headers, body = clicks.slack({"action_id": "approve", "value": id}, "U1", secret)
            sent = await client.post("/callbacks/channels/ops", headers=headers, content=body)
            assert sent.status_code == status
        assert await asking is True
    office.apply(config)


async def test_a_missing_extra_is_named(office):
    async with office.http(await office.token("ann")) as client:
        assert "reachbus[mcp]" in (await client.post("/mcp", json={})).text


async def test_a_caller_who_waits_through_a_restart_gets_the_key_to_come_back_with(office):
    question = {"question": "Restart?", "approvers": ["bob"]}
    asking = asyncio.create_task(office.api("ann", "POST", "/confirm", question))
    waiting = await awaiting_approval(office, summary="Restart?")
    await office.api("ann", "GET", "/me")  # by its answer, the console has heard of the question
    office.kill("console", signal.SIGTERM)
    first = await asking
    assert first.status_code == 202
    await command(office, "approve", by="bob", id=waiting["id"])

    async def again():
        with contextlib.suppress(httpx.TransportError):
            return await office.api("ann", "POST", "/confirm", question, key=first.json()["key"])

    assert (await eventually(again)).json()["result"] is True


async def test_readiness_follows_the_gateway(office):
    async with office.http() as client:
        with office.paused("gateway"):
            assert (await client.get("/readyz")).status_code == 503
            assert (await client.get("/healthz")).status_code == 200


def test_the_demo_stays_open(tmp_path):
    words = [*REACH, "demo", "--keep"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as demo:
        try:
            link = next(line for line in demo.stdout if line.startswith("As operator")).split()[-1]
            with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as browser:
                assert "Cut loops" in browser.get(link).text
        finally:
            end(demo)
    assert demo.returncode == 0
