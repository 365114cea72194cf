"""Test your agents on a real, throw-away installation whose tools and channels are fakes.

Put `pytest_plugins = ["reachbus.agents.testing"]` in conftest.py. Needs the `server` extra.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from reachbus.agents.testing.fakes import Reply
from reachbus.agents.testing.stack import Stack

__all__ = ["Reply", "Stack", "reach_module_stack", "reach_stack"]


def _stacks() -> Iterator[Callable[..., Stack]]:
    with ExitStack() as started:
        yield lambda *args, **options: started.enter_context(Stack.faked(*args, **options))


@pytest.fixture
def reach_stack() -> Iterator[Callable[..., Stack]]:
    """Call it like `Stack.faked`. What it starts is stopped after the test."""
    yield from _stacks()


@pytest.fixture(scope="module")
def reach_module_stack() -> Iterator[Callable[..., Stack]]:
    """The same, for a stack that a module's tests share."""
    yield from _stacks()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, Any, Any]:
    report = yield
    if report.failed:
        report.sections += [(f"reach up in {s.folder}", s.logs()[-8000:]) for s in Stack.running]
    return report
