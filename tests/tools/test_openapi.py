import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reachbus.adapters.tools.openapi import Options, import_openapi
from reachbus.adapters.tools.writing import as_yaml
from reachbus.bus.errors import ReachError
from reachbus.config.document import Document
from support import blog
from support.tools import echo, outside_data, serving


def imported(document, **options):
    return import_openapi(json.dumps(document).encode(), Options(**options))


def load(bench, result, **variables):
    bench.configure(Document(as_yaml(result.tools).encode()).data["tools"], **variables)


def api(paths, **more):
    return {"openapi": "3.0.3", "servers": [{"url": "http://localhost"}], "paths": paths, **more}


def body(schema, kind="application/json"):
    return {"operationId": "t", "requestBody": {"content": {kind: {"schema": schema}}}}


async def test_a_fastapi_application_is_called_through_its_own_document(bench):
    async with serving(app := blog.build()) as url:
        load(bench, imported(app.openapi(), base_url=url))
        thread = {
            "text": "a",
            "replies": [{"text": "b", "replies": [{"text": "c", "replies": []}]}],
        }
        assert await bench.call("comment", thread) == thread
        with pytest.raises(ReachError, match=r"replies\[0\]\.replies\[0\]\.text"):
            await bench.call(
                "comment", {"text": "a", "replies": [{"text": "b", "replies": [{"text": ""}]}]}
            )
        post = {"id": 2, "title": "T"}
        assert await bench.call("renumber", {"id": 1, "body": post}) == {"path": 1, "body": 2}
        assert await bench.call("publish", {"body": [post], "draft": True}) == {
            "titles": ["T"],
            "draft": True,
        }
        args = {"tag": ["a b", "中"], "x-region": "east", "theme": "dark", "limit": "5"}
        assert await bench.call("search", args) == [["a b", "中"], "east", "dark", 5]
        assert await bench.call("subscribe", {"email": "a+b@c"}) == "a+b@c"
        args = {"picture": await bench.files.put("图.txt", b"data"), "caption": "说明"}
        assert await bench.call("upload", args) == ["图.txt", "data", "说明"]


LIST, OBJECT = ["blue", "black"], {"R": 100, "G": 200}


@pytest.mark.parametrize(
    ("place", "style", "explode", "value", "written"),
    [
        ("path", "simple", False, OBJECT, "/R,100,G,200"),
        ("path", "simple", True, OBJECT, "/R=100,G=200"),
        ("path", "label", False, LIST, "/.blue,black"),
        ("path", "label", True, LIST, "/.blue.black"),
        ("path", "matrix", False, LIST, "/;color=blue,black"),
        ("path", "matrix", True, LIST, "/;color=blue;color=black"),
        ("path", "matrix", True, OBJECT, "/;R=100;G=200"),
        ("query", "form", False, LIST, "/?color=blue,black"),
        ("query", "form", True, LIST, "/?color=blue&color=black"),
        ("query", "form", False, OBJECT, "/?color=R,100,G,200"),
        ("query", "form", True, OBJECT, "/?R=100&G=200"),
        ("query", "spaceDelimited", False, LIST, "/?color=blue black"),
        ("query", "pipeDelimited", False, LIST, "/?color=blue|black"),
        ("query", "deepObject", True, OBJECT, "/?color[R]=100&color[G]=200"),
    ],
)
async def test_parameter_styles(bench, place, style, explode, value, written):
    schema = {"type": "array" if value is LIST else "object"}
    parameter = {"name": "color", "in": place, "style": style, "explode": explode, "schema": schema}
    operation = {"get": {"operationId": "t", "parameters": [parameter]}}
    document = api({"/{color}" if place == "path" else "/": operation})
    load(bench, imported(document, base_url=await bench.serve(echo)))
    assert unquote((await bench.call("t", {"color": value}))["target"]) == written


async def test_swagger_2_in_yaml_as_windows_saves_it(bench):
    text = f"""\ufeffswagger: "2.0"
host: {(await bench.serve(echo))[7:]}
basePath: /v1
schemes: [http]
securityDefinitions: {{key: {{type: apiKey, in: header, name: X-Key}}}}
security: [key: []]
paths:
  /pets/{{id}}:
    parameters: [{{name: id, in: path, type: integer}}]
    post:
      summary: 更新
      parameters:
        - {{name: id, in: query, type: array, items: {{type: string}}}}
        - {{name: tame, in: formData, type: string, enum: [yes, no], required: true}}
      responses: {{200: {{description: ok}}}}
"""
    result = import_openapi(text.replace("\n", "\r\n").encode(), Options(prefix="zoo", auth=True))
    load(bench, result, ZOO_KEY="zoo-secret")
    seen = await bench.call("zoo.post_pets_id", {"id": 1, "query_id": ["a", "b"], "tame": "no"})
    assert (seen["target"], seen["body"]) == ("/v1/pets/1?id=a,b", "tame=no")
    assert seen["headers"]["x-key"] == "[secret]"


async def test_the_old_dialect_keeps_its_meaning(bench):
    fields = {
        "id": {"type": "integer", "readOnly": True},
        "note": {"type": "string", "enum": ["a"], "nullable": True},
        "price": {"type": "number", "minimum": 0, "exclusiveMinimum": True},
    }
    load(bench, imported(api({"/": {"post": body({"properties": fields, "required": ["id"]})}})))
    tool = await bench.toolbox.get("t")
    assert tool.prepare({"note": None, "price": 1})[1] == []
    with pytest.raises(ReachError, match="exclusiveMinimum"):
        tool.prepare({"price": 0})


def test_what_cannot_be_imported_is_listed_with_the_reason():
    paths = {
        "/outside": {"post": body({"$ref": "other.yaml#/Pet"})},
        "/dangling": {"post": body({"properties": {"a": {"$ref": "#/nowhere"}}})},
        "/loop": {"post": body({"$ref": "#/loop"})},
        "/xml": {"post": body({"type": "object"}, "application/xml")},
        "/odd": {"get": {"parameters": [7]}},
        "/variable": {"get": {"servers": [{"url": "http://localhost/${TOKEN}"}]}},
        "/${TOKEN}": {"get": {"operationId": "fine"}, "put": {"operationId": "fine"}},
    }
    result = imported(api(paths, loop={"$ref": "#/loop"}))
    reasons = [
        "outside the",
        "not in the",
        "only to itself",
        "application/xml",
        "malformed",
        "variables",
    ]
    assert all(part in why for part, why in zip(reasons, result.skipped.values(), strict=True))
    assert list(result.tools) == ["fine", "fine_2"]
    assert "${" not in result.tools["fine"]["http"]["url"]


def test_the_command_filters_and_explains(tmp_path):
    def reach(content, *words):
        (file := tmp_path / "api.json").write_text(content)
        program = Path(sys.executable).with_name("reach")
        return subprocess.run([program, "import", "openapi", file, *words], capture_output=True)

    done = reach(json.dumps(blog.build().openapi()), "--tag", "posts", "--operation", "sub*")
    assert list(Document(done.stdout).data["tools"]) == ["renumber", "publish", "subscribe"]
    assert b"Set API_URL, or pass --base-url" in done.stderr
    failed = reach("{}")
    assert (failed.returncode, failed.stdout) == (1, b"")
    assert b"not an OpenAPI 3 or Swagger 2 document" in failed.stderr


words = st.text(max_size=150) | st.sampled_from(
    ["no", "1e5", "null", "<<", "a: b", "007", "~", "$"]
)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | words,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(words, inner, max_size=4),
    max_leaves=15,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(values)
def test_what_is_printed_reads_back_the_same(value):
    tools = {"t": {"parameters": value}}
    assert Document(as_yaml(tools).encode()).data == {"tools": tools}


async def test_every_public_document_imports_and_loads(bench):
    files = sorted(outside_data("openapi").glob("*.json"))
    assert files
    for file in files:
        paths = json.loads(file.read_bytes())["paths"].values()
        methods = {"get", "put", "post", "delete", "options", "head", "patch"}
        result = import_openapi(file.read_bytes(), Options("http://localhost"))
        assert len(result.tools) == sum(len(methods & item.keys()) for item in paths), file.name
        load(bench, result)
        for name in result.tools:
            await bench.toolbox.get(name)


def test_a_mistake_in_json_is_explained_as_json():
    with pytest.raises(ValueError, match="line 2, column 3: this is not JSON"):
        import_openapi(b'{\n  // ours\n  "openapi": "3.1.0"\n}', Options())
