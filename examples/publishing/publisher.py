import asyncio

from reachbus.agents import Agent, Context, ReachError

ROUTES = {
    "blog": ["blog.post", "blog.post_by_form"],
    "forum": ["forum.post"],
    "feed": ["feed.post"],
}

agent = Agent()


async def publish(ctx: Context, routes: list[str], post: dict) -> str:
    for tool in routes:
        try:
            await ctx.call(tool, post)
            return f"published by {tool}"
        except ReachError as error:
            outcome = str(error)
            # After `unknown` the post may be up, and another route would post it twice.
            if error.code not in ("failed", "unavailable"):
                break
    return outcome


@agent.on("post.due")
async def post_everywhere(ctx: Context, post: dict) -> None:
    question = f"Publish this? {post['title']}: {post['text']}"
    if await ctx.confirm(question, approvers=["editor"], channel="editors"):
        outcomes = await asyncio.gather(*(publish(ctx, each, post) for each in ROUTES.values()))
        await ctx.notify("editors", post["title"], figures=dict(zip(ROUTES, outcomes, strict=True)))


agent.run()
