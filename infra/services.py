"""Runs one of our services in this process.

`reach up` starts `python -m reachbus.infra.services NAME` early, so that the imports overlap with
its own work, and writes the `Site` to standard input once the servers are ready for it.
"""

import asyncio
import contextlib
import dataclasses
import gc
import json
import logging
import resource
import signal
import sys
from collections.abc import Callable, Coroutine
from importlib import import_module
from pathlib import Path
from typing import Any

from reachbus.bus.errors import ReachError
from reachbus.config.site import Site

SERVICES = ("gateway", "arbiter", "audit", "console")


def ready_line(name: str) -> str:
    return f"ready: {name}"


def site_text(site: Site) -> str:
    return json.dumps(dataclasses.asdict(site), default=str)


def allow_many_files() -> None:
    """Each principal costs the broker four files, and each call in flight costs a gateway one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, 65_536, 10_240):  # macOS refuses its own hard limit
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, 1 << 20)), hard))
            return


def run_until_signal(work: Coroutine[Any, Any, None]) -> bool:
    """SIGTERM, SIGINT or SIGHUP cancels `work`, once. Returns whether it ran to its end."""
    import uvloop

    async def main() -> bool:
        task = asyncio.create_task(work)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                asyncio.get_running_loop().add_signal_handler(
                    number, lambda: task.cancelling() or task.cancel()
                )
        with contextlib.suppress(asyncio.CancelledError):
            await task
        return not task.cancelled()

    return uvloop.run(main())


def run_service(name: str, find_site: Callable[[], Site]) -> None:
    gc.disable()  # imports make much that lasts and little garbage
    _log_as_json()
    serve = import_module(f"reachbus.{name}.service").serve
    site = find_site()
    allow_many_files()
    gc.freeze()
    gc.enable()

    def ready() -> None:
        gc.freeze()
        gc.set_threshold(50_000, 20, 100)
        print(ready_line(name), flush=True)

    run_until_signal(serve(site, ready))


def _log_as_json() -> None:
    import structlog

    stamps: list[Any] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso"),
        structlog.processors.format_exc_info,
    ]
    as_json = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*stamps, as_json],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # Libraries' lines below warnings stay off: httpx's hold whole URLs, and so webhook secrets.
    handler = logging.StreamHandler()
    formatter = structlog.stdlib.ProcessorFormatter(processor=as_json, foreign_pre_chain=stamps)
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("reachbus").setLevel(logging.INFO)


def _site_from_parent() -> Site:
    fields = json.loads(sys.stdin.read() or sys.exit(1))
    return Site(**fields | {"folder": Path(fields["folder"])})


if __name__ == "__main__":
    try:
        run_service(sys.argv[1], _site_from_parent)
    except ReachError as error:
        sys.exit(str(error))
