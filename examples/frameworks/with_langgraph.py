import json
import os

from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI

from reachbus.agents import Agent, Context, ReachError

model = ChatOpenAI(model=os.environ["MODEL"], use_responses_api=False)
agent = Agent()


def governed(ctx: Context, tool: dict) -> StructuredTool:
    async def call(**arguments) -> str:
        try:
            return json.dumps(await ctx.call(tool["name"], arguments))
        except ReachError as error:
            if error.code != "invalid":
                raise  # a no, or an unknown outcome, is not for the model to work around
            return str(error)

    name, description, schema = tool["name"], tool["description"], tool["parameters"]
    return StructuredTool(name=name, description=description, args_schema=schema, coroutine=call)


@agent.on("ask.langgraph")
async def answer(ctx: Context, question: str) -> str:
    graph = create_agent(model, [governed(ctx, tool) for tool in await ctx.tools()])
    state = await graph.ainvoke({"messages": [("user", question)]})
    return str(state["messages"][-1].text)


agent.run()
