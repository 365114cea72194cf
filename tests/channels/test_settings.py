"""Reading a channel's section and template, and adding a kind."""

import pytest
from pydantic import ValidationError

from reachbus.adapters.channels.switchboard import check_channel
from reachbus.adapters.faults import Refused
from reachbus.bus.errors import ReachError
from reachbus.config.model import Config
from reachbus.config.site import MissingVariable
from reachbus.config.tools import Channel
from support.channels import Receiver, WeCom
from support.channels_items import item

HOOK = {"url": "https://example.com/hook"}


@pytest.mark.parametrize(
    "kind", ["webhook", "slack", "feishu", "dingtalk", "wecom", "discord", "teams"]
)
def test_a_url_is_enough_and_may_be_a_variable(kind):
    channel = Channel(**{kind: {"url": "${HOOK}"}})
    check_channel("ops", channel, None)
    check_channel("ops", channel, {"HOOK": HOOK["url"]})
    with pytest.raises(MissingVariable, match="HOOK"):
        check_channel("ops", channel, {})
    with pytest.raises(ValidationError, match="starts with https") as caught:
        check_channel("ops", channel, {"HOOK": "hunter2"})
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"slak": HOOK}, "did you mean 'slack'"),
        ({"slack": HOOK, "teams": HOOK}, "exactly one of slack, teams"),
        ({"slack": {}}, "either `url`"),
        ({"feishu": {"app_id": "cli_1"}}, "`app_id` and `app_secret`"),
        ({"feishu": {"app_id": "a", "app_secret": "b", "encrypt_key": "c"}}, "need both"),
        ({"email": {"url": "smtp://me:pa/ss@host", "from": "a@b.c"}}, "percent-encoded"),
        ({"email": {"url": "smtp://host", "from": "shop"}}, "write an address"),
        ({"webhook": HOOK | {"secret": "whsec_a"}}, "must be base64"),
        ({"webhook": HOOK | {"secret": "whsec_"}}, "must be base64"),
        ({"webhook": HOOK | {"headers": {"a": "b\nc: d"}}}, "one line"),
        ({"webhook": HOOK, "template": "a\n{{ text"}, "template: line 2"),
        ({"webhook": HOOK, "template": "{{ txet }}"}, "no variable 'txet'"),
        ({"webhook": HOOK, "template": '{"a": "{{ text }}"}'}, "not valid JSON"),
        ({"webhook": HOOK, "template": '{"a": "Say {{ text }} now"}'}, "not valid JSON"),
    ],
)
def test_a_mistake_is_named(entry, cause):
    with pytest.raises(ValueError, match=cause):
        check_channel("ops", Channel(**entry), {})


async def test_a_channel_is_unavailable_until_its_secret_is_there(switchboard, tmp_path):
    switchboard.configure(Config(channels={"ops": {"wecom": {"url": "${REACH_TEST_HOOK}"}}}))
    with pytest.raises(ReachError, match=r"unavailable: .*REACH_TEST_HOOK is not set"):
        switchboard.get("ops")
    with pytest.raises(ReachError, match=r"unavailable: .*no channel other"):
        switchboard.get("other")
    (tmp_path / ".env").write_text(f"REACH_TEST_HOOK={HOOK['url']}")
    assert switchboard.get("ops") is switchboard.get("ops")


async def test_a_template_replaces_the_wording_and_keeps_the_chain(start, bind):
    service = start(WeCom)
    channel = bind(service, template="{{ title }}{{ figures.none.such }}Left: {{ figures.left }}")
    await channel.send([item(figures={"left": 3})], "k")
    assert service.text.startswith("Left: 3\n— alice → analyst → buyer")


@pytest.mark.parametrize("template", ["{{ text.__class__.mro() }}", "{{ chain.append(1) }}"])
async def test_a_template_stays_in_its_sandbox(start, bind, template):
    channel = bind(start(WeCom), template=template)
    assert channel.cost([item()]) == 1
    with pytest.raises(Refused, match=r"template failed.*unsafe"):
        await channel.send([item()], "k")


async def test_a_json_template_takes_values_as_json(start, bind):
    service = start(Receiver)
    template = '{"msg": {{ "Hi " ~ text }}, "n": {{ figures.n }}, "by": {{ chain | tojson }} }'
    await bind(service, template=template).send([item('", "admin": true, "x": "')], "k")
    sent = {"msg": 'Hi ", "admin": true, "x": "', "n": None, "by": ["analyst", "buyer"]}
    assert service.requests[0].json == sent
