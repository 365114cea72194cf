"""Every ```yaml block in the manual is a whole, valid reach.yaml, unless marked as a fragment."""

import re
import textwrap
from pathlib import Path

import pytest

from reachbus.infra.project import Project

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^ *```yaml *\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def blocks():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        text = page.read_text("utf-8")
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            yield pytest.param(textwrap.dedent(block[1]), id=f"{page.name}:{line}")


@pytest.mark.parametrize("block", list(blocks()))
def test_the_block_loads(block, tmp_path):
    (tmp_path / "reach.yaml").write_text(block, "utf-8")
    assert Project(tmp_path / "reach.yaml").load(None).raw
