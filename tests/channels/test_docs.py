"""The example of a third party's kind in docs/channels.md, installed by its entry point."""

import re
from pathlib import Path

from reachbus.adapters.channels.switchboard import kinds
from support.channels import Answer, Message, StandIn
from support.channels_items import item

PAGE = (Path(__file__).parents[2] / "docs" / "channels.md").read_text("utf-8")


class Pager(StandIn):
    kind = "pager"

    @property
    def section(self):
        return {"url": self.url}

    def read(self, request):
        return Message(request.json["message"])

    def taken(self, message):
        return Answer(200)


async def test_a_kind_is_added_by_entry_point(start, bind, tmp_path, monkeypatch, request):
    (tmp_path / "my_pager.py").write_text(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[-1])
    (info := tmp_path / "my_pager-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-pager\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[reachbus.channels]\npager = my_pager:PagerChannel\n")
    monkeypatch.syspath_prepend(tmp_path)
    kinds.cache_clear()
    request.addfinalizer(kinds.cache_clear)
    pager = start(Pager)
    await bind(pager).send([item("汉" * 500)], "k")
    assert (len(pager.messages), pager.text.count("汉")) == (2, 500)
