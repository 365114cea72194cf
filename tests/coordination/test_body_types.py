import msgspec

from reachbus.agents.handlers import Handler


def test_a_body_annotated_as_object_is_any_value():
    async def handle(ctx, body: object):
        pass

    assert Handler(handle, 1).read(msgspec.Raw(b'{"a": [1]}')) == {"a": [1]}
