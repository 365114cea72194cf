import httpx

from support.examples import example, site
from support.stack import eventually, free_port


async def test_a_post_reaches_each_platform_once_by_whichever_route_is_safe():
    env = {"PLATFORMS_URL": f"http://127.0.0.1:{free_port()}", "PLATFORMS_SECRET": "open-sesame"}
    web = httpx.Client(base_url=env["PLATFORMS_URL"], trust_env=False)

    def state():
        return web.get("/state").json()

    def report(title):
        return next((each for each in state()["editors"] if each["text"] == title), None)

    async def agree(title):
        (asked,) = await eventually(lambda: editor.command("approvals"))
        assert title in str(asked) and title not in str(state()["blog"])
        web.post("/api/feed", json={"title": "Someone else's"})
        await editor.command("approve", id=asked["id"])
        return (await eventually(lambda: report(title)))["figures"]

    async def during(outage, title):
        web.post("/outage", json=outage)
        await marketing.publish("post.due", {"title": title, "text": "More."})
        return await agree(title)

    with web, site("publishing/platforms.py", env), example("publishing", env) as stack:
        async with stack.connect("editor") as editor, stack.connect("marketing") as marketing:
            scheduled = await agree("新品上架")
            assert scheduled == {n: f"published by {n}.post" for n in ("blog", "forum", "feed")}
            assert (await during(403, "Second"))["blog"] == "published by blog.post_by_form"
            assert (await during(500, "Third"))["blog"].startswith("unknown")
        final = state()
    for platform in ("blog", "forum", "feed"):
        titles = [post["title"] for post in final[platform] if "text" in post]
        assert titles == ["新品上架", "Second", "Third"]
