import json
import os

import agents  # isort: skip

from reachbus.agents import Agent, Context, ReachError

agents.set_default_openai_api("chat_completions")  # which local servers speak too
agent = Agent()


def governed(ctx: Context, tool: dict) -> agents.FunctionTool:
    async def call(_, arguments: str) -> str:
        try:
            return json.dumps(await ctx.call(tool["name"], json.loads(arguments)))
        except ReachError as error:
            if error.code != "invalid":
                raise  # a no, or an unknown outcome, is not for the model to work around
            return str(error)

    return agents.FunctionTool(
        tool["name"], tool["description"], tool["parameters"], call, strict_json_schema=False
    )


@agent.on("ask.openai")
async def answer(ctx: Context, question: str) -> str:
    tools = [governed(ctx, tool) for tool in await ctx.tools()]
    buyer = agents.Agent("buyer", model=os.environ["MODEL"], tools=tools)
    try:
        return (await agents.Runner.run(buyer, question)).final_output
    except agents.UserError as error:  # its wrapping of a tool's error
        raise error.__cause__ or error from None


agent.run()
