import contextlib
import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reachbus.adapters.tools.arguments import Checker
from reachbus.adapters.tools.schema import compile_schema
from reachbus.bus.errors import ReachError
from support.tools import outside_data

HTTP = {"method": "POST", "url": "http://127.0.0.1:1/"}
INTEGER = {"type": "integer"}


def one(schema, value):
    return Checker({"properties": {"x": schema}}, repairs=True)({"x": value})[0]["x"]


@pytest.mark.parametrize(
    ("schema", "value", "repaired"),
    [
        (INTEGER, "12", 12),
        ({"type": "number"}, "-0.5", -0.5),
        ({"type": "boolean"}, "false", False),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "7", 7),
        ({"type": "object", "properties": {"n": INTEGER}}, '{"n": "3"}', {"n": 3}),
        ({"type": "array", "items": INTEGER}, ["1", 2], [1, 2]),
        ({"type": ["string", "integer"]}, "12", "12"),
        (
            {"properties": {"a": {"default": 1}, "b": {"default": 2}}, "required": ["a"]},
            {},
            {"a": 1},
        ),
    ],
)
def test_what_is_unambiguous_is_repaired(schema, value, repaired):
    result = one(schema, value)
    assert (result, type(result)) == (repaired, type(repaired))


def needs(name, default):
    return {"properties": {name: {"default": default}}, "required": [name]}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        *((INTEGER, text) for text in ("012", "1.5", "1,000", "", "12 apples", "１２", "true")),
        *(({"type": "number"}, text) for text in ("NaN", "1e999", "0.12345678901234567890123")),
        ({"type": "boolean"}, "yes"),
        ({"type": "boolean"}, 1),
        ({"type": "string"}, 7),
        ({"type": "array"}, "a"),
        ({"type": "object"}, '{"to": "bob@exa'),
        ({"type": "object"}, '{"to": "bob", "to": "eve"}'),
        ({"type": "array"}, "[" * 5000 + "]" * 5000),
        ({"oneOf": [needs("a", 1), needs("b", 2)]}, {}),
        ({"allOf": [needs("a", 1), needs("a", 2)]}, {}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_ambiguous_is_refused(schema, value):
    with pytest.raises(ReachError, match="invalid: x"):
        one(schema, value)


async def test_repairs_are_listed_and_leave_the_original_alone(bench):
    schema = {
        "$defs": {"currency": {"enum": ["EUR", "USD"], "default": "EUR"}},
        "properties": {"amount": INTEGER, "currency": {"$ref": "#/$defs/currency"}},
        "required": ["amount", "currency"],
    }
    args = {"amount": "100"}
    repaired, fixed = (await bench.tool(http=HTTP, parameters=schema)).prepare(args)
    assert (args, repaired) == ({"amount": "100"}, {"amount": 100, "currency": "EUR"})
    assert sorted(fixed) == ["amount: text read as integer", "currency: filled in with its default"]
    with pytest.raises(ReachError):
        (await bench.tool(http=HTTP, parameters=schema, repair=False)).prepare(args)


async def test_refusals_name_field_rule_and_value_but_nothing_sensitive(bench):
    line = {"properties": {"count": {"minimum": 1}, "size": {"enum": list("abcdefg")}}}
    fields = {"lines": {"items": line}, "pin": {"maxLength": 2}, "card": {"type": "string"}}
    schema = {"properties": fields, "required": ["sku"]}
    tool = await bench.tool(http=HTTP, parameters=schema, sensitive=["pin"])
    with pytest.raises(ReachError) as caught:
        tool.prepare({"lines": [{"count": 0, "size": "z"}], "pin": "4711", "card": {"pin": "4711"}})
    message = caught.value.message
    assert (
        "lines[0].count: the value is less than the minimum of 1 (rule: minimum; got 0)" in message
    )
    assert "sku is missing (rule: required)" in message
    assert '"g"' in message
    assert "pin: " in message
    assert "4711" not in message


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"amount": INTEGER}},
        {"properties": {"amount": INTEGER}, "additionalProperties": True},
        {"allOf": [{"properties": {"amount": INTEGER}}]},
        {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"amount": INTEGER}},
    ],
)
async def test_a_tool_with_approval_refuses_undeclared_arguments(bench, schema):
    http = {"method": "POST", "url": "http://127.0.0.1:1/{account}"}
    tool = await bench.tool(http=http, parameters=schema, approval={"approvers": ["bob"]})
    assert tool.prepare({"amount": 1, "account": "a"})[1] == []
    with pytest.raises(ReachError, match="Amount is not a declared argument"):
        tool.prepare({"amount": 1, "account": "a", "Amount": 1000})


async def test_the_fingerprint_follows_what_matters_to_an_approver(bench):
    async def fingerprint(url=HTTP["url"], **field):
        parameters = {"properties": {"description": {"type": "string", **field}}}
        return (await bench.tool(http=HTTP | {"url": url}, parameters=parameters)).fingerprint

    plain = await fingerprint()
    assert await fingerprint(description="Reworded.") == plain
    assert await fingerprint(default="x") != plain
    assert await fingerprint(url="http://127.0.0.1:2/") != plain


@pytest.mark.parametrize(
    "schema", [{"type": "int"}, {"pattern": "("}, {"$ref": "#/nowhere"}, {"$ref": "other.json"}]
)
def test_a_bad_schema_is_found_at_load(schema):
    with pytest.raises(ValueError, match="not a valid JSON Schema"):
        compile_schema(schema)


def test_a_fault_deep_in_recursive_alternatives_is_found():
    """Listing every alternative's errors would take 2**60 steps."""
    forms = [{"properties": {"op": {"const": op}, "of": {"$ref": "#"}}} for op in ("and", "or")]
    value = 5
    for _ in range(60):
        value = {"op": "or", "of": value}
    with pytest.raises(ReachError, match=r"(of\.){59}of: .*rule: type; got 5"):
        Checker({"type": "object", "anyOf": forms}, repairs=True)(value)


def test_long_arrays_get_a_short_answer():
    with pytest.raises(ReachError, match=r"x\[4\]: [^x]*; and more$"):
        one({"items": INTEGER}, [""] * 300_000)
    repaired, fixed = Checker({"items": INTEGER}, repairs=True)(["1"] * 1000)
    assert (repaired, fixed[-1]) == ([1] * 1000, "and 950 more")


scalars = (
    st.none() | st.booleans() | st.integers() | st.sampled_from(["1", "x", "[]", "true", "{}"])
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
)
TREE = {
    "type": "object",
    "properties": {
        "a": {"type": "integer", "default": 0},
        "b": {"type": "array", "items": {"$ref": "#"}},
        "c": {"anyOf": [{"type": "boolean"}, {"$ref": "#"}]},
    },
    "required": ["a"],
}


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from("abc"), values))
def test_a_repair_is_valid_final_and_reported(args):
    check, before = Checker(TREE, repairs=True), copy.deepcopy(args)
    try:
        repaired, fixed = check(args)
    except ReachError as error:
        assert error.code == "invalid"
    else:
        assert check(repaired) == (repaired, [])
        assert (repaired is args) == (not fixed)
    assert args == before


def test_checking_agrees_with_the_json_schema_test_suite():
    checked, wrong = 0, []
    for file in sorted(outside_data("json-schema").glob("*.json")):
        for group in json.loads(file.read_text()):
            check = Checker(group["schema"], repairs=False)
            for case in group["tests"]:
                try:
                    valid = check(case["data"])[0] is case["data"]
                except ReachError:
                    valid = False
                with contextlib.suppress(ReachError):
                    repaired = Checker(group["schema"], repairs=True)(case["data"])[0]
                    assert compile_schema(group["schema"]).is_valid(repaired)
                checked += 1
                if valid != case["valid"]:
                    wrong.append((file.name, group["description"], case["description"]))
    print(checked, "cases")
    assert checked > 1000
    assert wrong == []


def as_json_schema(node):
    names = {"dict": "object", "float": "number", "tuple": "array"}
    schema = {key: value for key, value in node.items() if (key, value) != ("type", "any")}
    if "type" in schema:
        schema["type"] = names.get(schema["type"], schema["type"])
    if "properties" in schema:
        schema["properties"] = {k: as_json_schema(v) for k, v in schema["properties"].items()}
    return schema | ({"items": as_json_schema(schema["items"])} if "items" in schema else {})


def chosen(accepted, turn):
    if isinstance(accepted, dict):
        picks = {
            k: v[turn % len(v)] if isinstance(v, list) else v for k, v in accepted.items() if v
        }
        return {name: chosen(pick, turn) for name, pick in picks.items() if pick != ""}
    return [chosen(item, turn) for item in accepted] if isinstance(accepted, list) else accepted


async def test_valid_calls_of_a_function_calling_benchmark_pass_unchanged(bench):
    import jsonschema

    def rows(pattern):
        files = sorted(outside_data("bfcl").glob(pattern))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    answers = {row["id"]: row["ground_truth"][0] for row in rows("*.answers.jsonl")}
    schemas = {
        row["id"]: as_json_schema(row["function"][0]["parameters"])
        for row in rows("*.jsonl")
        if "function" in row
    }
    bench.configure({name: {"http": HTTP, "parameters": s} for name, s in schemas.items()})
    passed = set()
    for name, schema in schemas.items():
        for turn in range(3):
            args = chosen(*answers[name].values(), turn)
            if jsonschema.Draft202012Validator(schema).is_valid(args):
                written = json.dumps(args)
                prepared, fixed = (await bench.toolbox.get(name)).prepare(args)
                assert prepared is args
                assert (json.dumps(prepared), fixed) == (written, [])
                passed.add((name, written))
    print(len(passed), "calls")
    assert len(passed) > 600
