"""The planner's handlers."""

from typing import Any

from reachbus.agents import Agent, Context
from reachbus.agents.planner.judge import Ruling, judge
from reachbus.agents.planner.models import Model
from reachbus.agents.planner.task import carry_out, request_in
from reachbus.agents.planner.thinking import Thinker
from reachbus.bus.rounds import Round
from reachbus.config.planner import Planner


def planner_agent(settings: Planner) -> Agent:
    agent, model = Agent(), Model(settings)

    @agent.on("contest.*", concurrency=settings.concurrency)
    async def rule(ctx: Context, round: Round) -> Ruling:
        return await judge(await Thinker.start(ctx, model, settings), round)

    @agent.on("*", concurrency=settings.concurrency)
    async def work(ctx: Context, body: Any) -> dict[str, Any]:
        request = request_in(body)
        return await carry_out(await Thinker.start(ctx, model, settings), request)

    return agent
