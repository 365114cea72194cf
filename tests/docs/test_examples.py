"""Runs the project on each page: its reach.yaml and its named Python files."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.stack import Stack

DOCS = Path(__file__).parents[2] / "docs"
FAKES = {"inventory.query": lambda sku: {"count": 12}, "price.set": lambda sku, price: {}}


@pytest.mark.parametrize("page", ["sdk", "messages", "contests", "protocol"])
def test_the_example_prints_what_the_page_shows(page):
    text = (DOCS / f"{page}.md").read_text("utf-8")

    def blocks(language):
        return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)

    config = yaml.safe_load(blocks("yaml")[0])
    fakes = {name: fake for name, fake in FAKES.items() if name in config.get("tools", {})}
    stack = Stack.faked(config, tools=fakes)
    for source in blocks("python"):
        (stack.folder / source.split()[1]).write_text(source, "utf-8")
    with stack:
        printed = subprocess.check_output([sys.executable, "main.py"], cwd=stack.folder, text=True)
    assert printed == blocks("text")[0]
