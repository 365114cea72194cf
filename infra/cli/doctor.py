"""`reach doctor`."""

import dataclasses
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from reachbus.infra.cli.common import CONFIG, ConfigOption, JsonOption, print_json, run
from reachbus.infra.terminal import safe

if TYPE_CHECKING:
    from reachbus.infra.doctor.examination import Report

commands = typer.Typer()


@commands.command()
def doctor(
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    config: ConfigOption = CONFIG,
    json: JsonOption = False,
) -> None:
    """The checklist before going live. Also shows what each agent could reach."""
    from reachbus.infra.doctor.examination import examine
    from reachbus.infra.project import Project

    report = run(examine(Project(config)))
    if json:
        findings = [each._asdict() for each in report.findings]
        print_json({"findings": findings, "reach": list(map(dataclasses.asdict, report.reach))})
    else:
        print("\n".join(map(safe, _lines(report))))
    failing = ("problem", "warning") if strict else ("problem",)
    if places := [each.at for each in report.findings if each.level in failing]:
        sys.exit(safe(f"Not ready. See {', '.join(dict.fromkeys(places))}."))


def _lines(report: "Report") -> list[str]:
    lines = []
    for each in report.findings:
        lines += [f"{each.level:8} {each.at}  [{each.check}]", f"{'':8} {each.message}"]
    lines += ["", "If an agent were subverted, it could reach:"] if report.reach else []
    for reach in report.reach:
        lines.append(f"  {reach.agent}")
        ways: dict[str, list[str]] = {}
        for access in reach.access:
            way = f"through {' -> '.join(access.through)}" if access.through else "directly"
            mark = {"always": " (with approval)", "sometimes": " (at times with approval)"}
            name = access.name if access.kind == "tool" else f"channel {access.name}"
            ways.setdefault(way, []).append(name + mark.get(access.approval or "", ""))
        if reach.agents:
            ways["agents"] = reach.agents
        lines += [f"    {way}: {', '.join(names)}" for way, names in ways.items()] or [
            "    nothing"
        ]
    levels = [each.level for each in report.findings]
    counts = (f"{name}s: {levels.count(name)}" for name in ("problem", "warning", "note"))
    return [*lines, "", ", ".join(counts)]
