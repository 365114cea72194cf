"""Fixtures for modules that define a `stack` with a user named alice."""

import contextlib
import functools

import pytest

from reachbus.agents import Agent
from support.target import Target


@pytest.fixture(scope="module")
def target():
    with Target() as target:
        yield target


@pytest.fixture
async def alice(stack):
    async with stack.connect("alice") as reach:
        yield reach


@pytest.fixture
async def serve(stack):
    """`await serve(a=handler)` runs the agent `a` until the test ends, and its traces with it."""
    traces = set()

    def watched(handler):
        @functools.wraps(handler)
        async def watch(ctx, body):
            traces.add(ctx.trace_id)
            return await handler(ctx, body)

        return watch

    async with contextlib.AsyncExitStack() as running:

        async def serve(concurrency=64, **handlers):
            for name, handler in handlers.items():
                agent = Agent(grace=0)
                agent.on("*", concurrency=concurrency)(watched(handler))
                await running.enter_async_context(stack.serve(name, agent))

        yield serve
        async with stack.connect("operator") as operator:
            for trace_id in list(traces):
                await operator.cancel(trace_id)
