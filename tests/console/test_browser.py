"""What people do in the console, in Chromium."""

import asyncio
import re
import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from support.stack import eventually
from support.target import DROP, Status, awaiting_approval, command, events, refused

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=30_000)

PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
MARKUP = '"><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}'


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=program)


@pytest_asyncio.fixture(loop_scope="module")
async def log_in(browser, stack):
    """A script that fails or runs, or anything that the page's policy blocks, fails the test."""
    faults = []

    async def log_in(name, first=None, **device):
        page = await browser.new_page(base_url=stack.url, **device)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        if first:
            await page.goto(first)
            await expect(page.get_by_role("heading", name="Log in")).to_be_visible()
        await page.goto(await stack.login_link(name))
        return page

    yield log_in
    for context in browser.contexts:
        await context.close()
    assert faults == []


async def press(page, name, within=None):
    await (within or page).get_by_role("button", name=name, exact=True).click()


async def refunded(stack, target, customer):
    target.answer("customer.get", {"name": customer})
    target.answer("refund.issue", {"refund": "re_88"})
    async with stack.connect("alice") as alice:
        asking = asyncio.create_task(alice.ask("ticket.new", {"customer": 7}))
        waiting = await awaiting_approval(stack, args={"customer": customer, "amount": 48.5})
        await command(stack, "approve", by="bob", id=waiting["id"])
        await events(stack, trace := await asking, "delivery.done")
        return trace


async def test_a_complaint_leads_to_its_cause(stack, target, log_in):
    trace = await refunded(stack, target, "饼干船长")
    page = await log_in("olga")
    await page.get_by_role("searchbox").fill("dear 饼干 on its way")
    await page.keyboard.press("Enter")
    await page.get_by_role("link", name=re.compile("your refund")).click()
    await expect(page.locator("#chain .link")).to_have_text(
        ["alice", "triage", "refunder", "customers"]
    )
    await expect(page.locator(".focus pre").first).to_contain_text("Dear 饼干船长")
    await expect(page.locator(".span", has_text="calls customer.get")).to_contain_text("饼干船长")
    await expect(page.locator(".span", has_text="calls refund.issue")).to_contain_text(
        "approved by bob"
    )

    other = await log_in("carol")
    await other.goto("/search?q=饼干")
    await expect(other.get_by_text("Nothing has all these words")).to_be_visible()
    assert (await other.goto(f"/traces/{trace}")).status == 404


async def test_an_approval_on_a_phone_from_its_card(stack, target, log_in):
    target.answer("refund.issue", {"paid": True})
    async with stack.connect("alice") as alice:
        yes = await alice.start("refund.issue", {"account": "DE\u202e1234", "amount": 9})
        no = await alice.start("refund.issue", {"account": "other"})
        card = await target.told("ops", yes.id)
        link = re.search(rf"http://[^'\"]+/approvals/{yes.id}", str(card))[0]
        page = await log_in("bob", first=link, **PHONE)
        assert page.url == link
        await expect(page.locator(".arguments dd")).to_have_text([r'"DE\u202e1234"', "9"])
        await page.get_by_role("button", name="Approve").tap()
        assert await yes.wait() == {"paid": True}

        other = page.locator("article", has_text='"other"')
        await other.get_by_label("Reason").fill("Not ours")
        await press(page, "Reject", other)
        with refused("rejected", "Not ours"):
            await no.wait()
    assert target.args("refund.issue") == [{"account": "DE\u202e1234", "amount": 9}]


async def test_a_dead_letter_is_replayed(stack, cast, log_in):
    async with stack.connect("alice") as alice:
        await alice.publish("ticket.odd", "mended")
    await eventually(lambda: command(stack, "dead_letters"))
    cast.broken = False
    page = await log_in("olga")
    await page.get_by_role("link", name="Dead letters").first.click()
    await press(page, "Replay", page.locator("article", has_text="KeyError: 'postcode'"))
    await expect(page.get_by_text("No dead letters")).to_be_visible()
    await eventually(lambda: ("alice", "mended") in cast.seen)


async def test_an_unknown_outcome_is_settled_and_rolled_back(stack, target, log_in):
    target.answer("order.create", DROP)
    target.answer("order.cancel", {})
    async with stack.connect("alice") as alice:
        with refused("unknown") as caught:
            await alice.call("order.create", {"sku": "doubt"})
        page = await log_in("olga", first="/dead-letters")
        card = page.locator("article", has_text="doubt")
        await card.get_by_label("Result").fill('{"id": 5}')
        await press(page, "It happened", card)
        assert await alice.job(caught.value.action_id).wait() == {"id": 5}
    await events(stack, caught.value.trace_id, "action.succeeded")
    await page.goto(f"/search?q={caught.value.trace_id}")
    await page.get_by_text("Roll back").click()
    await press(page, "Yes, undo its effects")
    await target.reached("order.cancel")


async def test_the_map_shows_a_cut_loop_without_a_reload(stack, log_in):
    page = await log_in("olga")
    await expect(page.locator(".edge.cut")).to_have_count(0)
    async with stack.connect("alice") as alice:
        with refused("suppressed"):
            await alice.ask("price.review", {"price": 30})
    await expect(page.locator(".edge.cut")).to_have_count(2)
    await page.locator("table").get_by_role("link", name="Traces").click()
    await expect(page.locator(".hit").first).to_contain_text("matcher")


async def test_a_tool_is_paused_and_its_breaker_shows(stack, target, log_in):
    page = await log_in("olga", first="/tools")
    row = page.get_by_role("row", name="flaky")
    await press(page, "Pause", row)
    await expect(row).to_contain_text("paused")
    target.answer("flaky", Status(500))
    async with stack.connect("alice") as alice:
        job = await alice.start("flaky")
        assert (await job.state(), target.args("flaky")) == ("pending", [])
    await press(page, "Resume", row)
    await expect(row.locator(".badge").first).to_have_text("open")


async def test_a_decider_chooses_and_the_verdict_stays(stack, log_in):
    async with stack.connect("carol") as carol:
        proposing = asyncio.create_task(carol.propose("shelf.assign", {"shelf": 9}, reason=MARKUP))

        async def judging():
            return "judging" in [each["phase"] for each in await command(stack, "contests")]

        await eventually(judging)
        page = await log_in("bob", first="/contests")
        await page.get_by_label("Reason").fill("Coffee sells")
        await press(page, "Choose")
        assert (await proposing).won
    page = await log_in("carol", first="/contests")
    verdict = page.locator("article", has_text="Coffee sells")
    await expect(verdict.locator(".proposal.won")).to_contain_text(MARKUP)


async def test_markup_stays_text_and_every_page_fits_a_phone(stack, target, log_in):
    words = MARKUP + "W" * 300
    trace = await refunded(stack, target, words)
    page = await log_in("alice", first="/tasks", **PHONE)
    await page.get_by_label("Request").fill(words)
    await press(page, "Start task")
    await expect(page.locator("pre")).to_have_text(f"Done: {words}")
    async with stack.connect("alice") as alice:
        job = await alice.start("refund.issue", {words: words})
        with refused("not_found"):
            await alice.ask(MARKUP.replace(" ", "").replace("*", ""))
    await awaiting_approval(stack, id=job.id)
    showing = [
        page.url,
        f"/traces/{trace}",
        f"/search?q={MARKUP[:-7]}",
        "/approvals",
        "/deliveries",
    ]
    page = await log_in("olga", **PHONE)
    for path in [
        *showing,
        "/tasks",
        "/",
        "/traces",
        "/contests",
        "/schedules",
        "/tools",
        "/dead-letters",
    ]:
        assert (await page.goto(path)).status == 200
        assert await page.locator("body img, body script").count() == 0, path
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path
        if path in showing:
            await expect(page.locator("main")).to_contain_text("<script>alert(2)")
    await command(stack, "reject", by="bob", id=job.id)
