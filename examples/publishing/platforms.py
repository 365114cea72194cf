"""Three pretend platforms, at PLATFORMS_URL. `GET /state` shows what they were sent.

`POST /outage` with 403 switches the blog's API off; with 500 it takes posts but hides that.
"""

import os
import secrets
import time

from aiohttp import web
from yarl import URL

SECRET, SESSION = os.environ["PLATFORMS_SECRET"], secrets.token_hex(16)
state = {"blog": [], "forum": [], "feed": [], "editors": [], "throttled": 0, "outage": None}
feed_is_free_at = 0.0
routes = web.RouteTableDef()


def page(html: str, status: int = 200) -> web.Response:
    return web.Response(text=f"<!doctype html>{html}", content_type="text/html", status=status)


@routes.post("/api/blog")
async def post_by_api(request):
    if request.headers.get("Authorization") != f"Bearer {SECRET}":
        raise web.HTTPUnauthorized
    if state["outage"] == 403:
        raise web.HTTPForbidden(text="The API is switched off.")
    state["blog"].append(await request.json())
    return web.json_response({}, status=state["outage"] or 201)


@routes.get("/api/blog")
async def search(request):
    visible = [] if state["outage"] else state["blog"]
    return web.json_response([post for post in visible if post["title"] == request.query["title"]])


@routes.post("/api/feed")
async def post_to_feed(request):
    global feed_is_free_at
    post = await request.json()
    if time.monotonic() < feed_is_free_at:
        state["throttled"] += 1
        raise web.HTTPTooManyRequests(headers={"Retry-After": "1"})
    feed_is_free_at = time.monotonic() + 1
    state["feed"].append(post)
    return web.json_response({"id": len(state["feed"])}, status=201)


@routes.route("*", "/login")
async def log_in(request):
    if (await request.post()).get("password") != SECRET:
        return page("<form method=post><input name=password type=password><button>Go</button>")
    response = web.HTTPSeeOther("/forum/new")
    response.set_cookie("session", SESSION, httponly=True)
    raise response


@routes.route("*", "/{site:blog|forum}/new")
async def post_by_form(request):
    if request.cookies.get("session") != SESSION:
        raise web.HTTPSeeOther("/login")
    if request.method == "GET":
        fields = "<input name=title><textarea name=text></textarea><button>Post</button>"
        return page(f"<p id=logged-in>New post</p><form method=post>{fields}</form>")
    state[request.match_info["site"]].append(dict(await request.post()))
    return page("<p id=logged-in>Posted</p>", 201)


@routes.post("/editors")
async def tell_editors(request):
    state["editors"].append((await request.json())["data"])
    return web.json_response({})


@routes.post("/outage")
async def set_outage(request):
    state["outage"] = await request.json()
    return web.json_response({})


@routes.get("/state")
async def show_state(request):
    return web.json_response(state)


app = web.Application()
app.add_routes(routes)
web.run_app(app, host="127.0.0.1", port=URL(os.environ["PLATFORMS_URL"]).port)
