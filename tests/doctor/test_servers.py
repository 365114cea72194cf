import json

import pytest
from redis import Redis

from reachbus.infra.doctor.servers import judge_broker
from support.stack import Stack

CONFIG = {
    "users": {"alice": {"send": ["work"], "tools": ["*"]}},
    "agents": {"worker": {"subscribes": ["work"], "tools": ["order"]}},
    "tools": {"order": {"http": {"method": "POST", "url": "http://127.0.0.1:1"}}},
}


def test_reach_doctor_on_a_running_installation():
    with Stack(CONFIG) as stack:
        printed = stack.cli("doctor").stdout
        assert "nats-server 2." in printed and "directly: order" in printed
        assert "not-applied" not in printed
        assert stack.cli("doctor", "--strict", check=False).returncode == 1

        with Redis.from_url(stack.site.redis) as redis:
            redis.config_set("appendfsync", "everysec")
        stack.write(CONFIG | {"loops": {"hops": 5}})
        done = stack.cli("doctor", "--json", check=False)
    assert done.returncode == 1 and "servers.redis" in done.stderr
    report = json.loads(done.stdout)
    assert "`appendfsync` is everysec" in report["findings"][0]["message"]
    assert "not-applied" in [each["check"] for each in report["findings"]]
    assert report["reach"][0]["access"][0]["name"] == "order"


@pytest.mark.parametrize(
    ("version", "local", "expected"),
    [
        ("2.9.9", True, ["problem version"]),
        ("2.9.10", True, ["warning version"]),
        ("2.9.25", False, ["problem version", "warning cleartext"]),
        ("2.12.0-RC.1", False, ["note durability", "warning cleartext"]),
    ],
)
def test_an_old_broker_is_a_problem_once_it_leaves_loopback(version, local, expected):
    found = judge_broker(version, local=local, tls=False, is_ours=False)
    assert [f"{each.level} {each.check}" for each in found] == expected
