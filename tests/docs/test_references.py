"""Links lead somewhere, and the reference pages name all that there is."""

import re
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest

from reachbus.agents.testing.stack import REACH
from reachbus.config import model
from reachbus.gateway.commands import dispatch

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [link for link in found if "://" not in link]


def code_words(name):
    spans = re.findall(r"`([^`\n]+)`", prose(ROOT / "docs" / name))
    return set(re.findall(r"[\w-]+", " ".join(spans)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_and_anchor_resolves(page):
    broken = []
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert {ROOT / link.partition("#")[0] for link in links(PAGES[0])} >= set(PAGES[1:])


@pytest.mark.parametrize("group", [[], ["audit"], ["channels"], ["import"]], ids=str)
def test_the_command_line_page_names_every_command(group):
    listing = subprocess.check_output([*REACH, *group, "--help"], text=True).split("Commands:")[1]
    assert set(re.findall(r"(?m)^  (\S+)", listing)) - code_words("cli.md") == set()


def test_the_version_is_the_distributions():
    printed = subprocess.check_output([*REACH, "--version"], text=True)
    assert printed == f"reach {version('reachbus')}\n"


def test_the_protocol_page_names_every_command():
    assert len(dispatch._commands) > 30
    assert set(dispatch._commands) - code_words("protocol.md") == set()


def test_the_configuration_page_names_every_section_and_field_of_a_principal():
    fields = {*model.Config.model_fields, *model.User.model_fields, *model.Agent.model_fields}
    assert fields - code_words("configuration.md") == set()
