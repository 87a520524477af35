import dataclasses
import datetime
import itertools
import json
import sqlite3
from decimal import Decimal

import pydantic
import pytest

from mcpgreen import Client, Context, Image, Server, Settings, Text, ToolError, ToolResult
from mcpgreen.protocol.codec import encode
from tests.support.wire import text as text_in


@dataclasses.dataclass(frozen=True)
class Money:
    cents: int


class Euros(Money):
    pass


@dataclasses.dataclass
class Bill:
    number: int
    totals: list[Money]


class Opaque:
    pass


class Order(pydantic.BaseModel, arbitrary_types_allowed=True):
    total: Money = pydantic.Field(serialization_alias="sum")
    hidden: Money = pydantic.Field(exclude=True)
    masked: Money
    other: object = None

    @pydantic.field_serializer("masked")
    def mask(self, value):
        return "***"


def cents(money):
    return f"{money.cents}c"


def test_an_encoder_applies_everywhere_and_schemas_allow_it(server, connect):
    @server.tool
    def bill(ctx: Context) -> Bill:
        ctx.log("error", {"paid": Money(1)})
        return Bill(1, [Euros(2)])

    @server.tool
    def order() -> Order:
        return Order(total=Money(1), hidden=Money(2), masked=Money(3), other=[Opaque()])

    @server.tool
    def one() -> Money:
        return Money(5)

    server.tool(lambda: {Money(1): Decimal("1.26")}, name="keys")
    server.resource("a://b", lambda: [Money(3)])
    server.prompt(lambda: Money(4), name="p")
    server.method("a/b")(lambda params, ctx: {"m": Money(6)})
    server.encoder(Money, cents)
    server.encoder(Opaque, lambda _: datetime.date(2026, 1, 2))
    server.encoder(Decimal, lambda number: round(number * 2, 1))
    client = connect(server)
    assert client.call_tool("bill").structured_content == {"number": 1, "totals": ["2c"]}
    assert client.call_tool("order").text == '{"sum":"1c","masked":"***","other":["2026-01-02"]}'
    assert client.call_tool("one").text == "5c"
    assert client.call_tool("keys").text == '{"1c":"2.5"}'
    assert client.read_resource("a://b").text == '["3c"]'
    assert client.get_prompt("p").messages[0].text == "4c"
    assert client.request("a/b")["m"] == "6c"
    schemas = {tool.name: tool.output_schema for tool in client.tools()}
    assert schemas["one"] is None
    assert schemas["bill"]["properties"]["totals"] == {"type": "array", "items": {}}


def test_an_encoder_belongs_to_its_server_and_those_mounted_on_it(server, connect):
    def bill() -> Bill:
        return Bill(1, [Money(2)])

    plain, own = Server("plain"), Server("own")
    own.encoder(Money, lambda money: money.cents)
    server.encoder(Money, cents)
    for each in (plain, own):
        each.tool(bill)
        server.mount(each, each.name + "_")
    assert connect(server).call_tool("plain_bill").structured_content["totals"] == ["2c"]
    assert connect(server).call_tool("own_bill").structured_content["totals"] == [2]
    assert connect(plain).call_tool("bill").structured_content["totals"] == [{"cents": 2}]
    with pytest.raises(TypeError, match="cannot have an encoder"):
        server.encoder(dict, str)


@pytest.fixture
def cut(server, connect):
    def call(value, limit=1000, **options):
        server.tools.clear()
        server.tool(lambda: value, name="t", max_result_bytes=limit, **options)
        result = connect(server).call_tool("t")
        if not result.is_error:
            parts = {k: v for k, v in result.raw.items() if k not in ("_meta", "resultType")}
            assert len(encode(parts)) <= limit
        return result

    return call


@pytest.mark.parametrize("key", [None, "rows"])
def test_a_generator_is_read_to_the_cut_and_closed(cut, key):
    read = []

    def rows():
        try:
            for n in itertools.count():
                read.append(n)
                yield {"n": n, "name": "x" * 20}
        finally:
            read.append("closed")

    generator = rows()
    data, note = cut({key: generator} if key else generator, 2000).content
    kept = json.loads(data.text)[key] if key else json.loads(data.text)
    assert [row["n"] for row in kept] == list(range(len(kept)))
    assert read.pop() == "closed"
    assert 10 < len(kept) < len(read) <= len(kept) + 3
    assert f"the first {len(kept)} items" in note.text


def test_a_cursor_keeps_its_other_rows(cut):
    db = sqlite3.connect(":memory:", check_same_thread=False)
    cursor = db.execute("WITH c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT n FROM c")
    assert cut(cursor).text.startswith("[[1],[2],")
    assert cursor.fetchone()[0] < 200


def test_the_longest_list_of_an_object_is_cut(cut):
    result = cut({"tags": ["a", "b"], "page": {"rows": list(range(5000))}, "n": 5000})
    data = result.structured_content
    assert json.loads(result.content[0].text) == data
    assert (data["tags"], data["n"]) == (["a", "b"], 5000)
    assert f"first {len(data['page']['rows'])} of 5000 items of 'page.rows'" in result.text
    assert "'groups[0].rows'" in cut({"groups": [{"rows": itertools.count()}]}).text
    assert "characters of 'body'" in cut({"id": "7", "body": "x" * 5000}).text


@pytest.mark.parametrize("limit", [100, 300, 1000])
def test_text_is_cut_between_characters(cut, limit):
    text, note = cut("é😀\n" * 1000, limit).content
    assert text.text
    assert ("é😀\n" * 1000).startswith(text.text)
    assert "Ask for less" in note.text


def test_wide_characters_in_an_object_are_cut(cut):
    data = cut({"id": "7" * 20, "body": "😀" * 1000}, 600).structured_content
    assert (data["id"], set(data["body"])) == ("7" * 20, {"😀"})


def test_a_generator_among_blocks_does_not_pass_for_whole(cut):
    assert "only the start of a list" in cut([Text("hi"), itertools.count()]).content[-1].text


def test_what_fits_is_untouched(cut):
    assert cut(iter([1, 2])).text == "[1,2]"
    assert cut({"a": {3, 1}, 2: b"x"}).text == '{"a":[1,3],"2":"eA=="}'


def test_blocks_and_what_cannot_be_cut(cut):
    image = Image(b"x" * 3000, "image/png")
    assert "first 1 of 2 blocks" in cut([Text("chart"), image]).content[1].text
    assert "blocks" in cut(Text(str(n)) for n in itertools.count()).text
    assert (
        cut(ToolResult("all", structured_content={"a": itertools.count()})).content[0].text == "all"
    )
    for value in (image, b"x" * 3000, dict.fromkeys(range(1000))):
        assert "cannot be cut. Ask for less" in cut(value).text
    schema = {"type": "object", "properties": {"a": {"type": "array", "minItems": 900}}}
    result = cut({"a": [1] * 900}, output_schema=schema)
    assert result.is_error
    assert "to fit its output schema" in result.text


def test_the_setting_covers_mounts_and_a_tool_overrides_it(connect):
    inner, outer = Server("inner"), Server("outer", settings=Settings(max_result_bytes=500))
    inner.tool(lambda: list(range(1000)), name="rows")
    inner.tool(lambda: list(range(1000)), name="whole", max_result_bytes=0)
    outer.mount(inner)
    outer.mount(Client.in_process(inner), "far_")
    client = connect(outer)
    assert len(json.loads(client.call_tool("whole").text)) == 1000
    for name in ("rows", "far_rows"):
        data, note = client.call_tool(name).content
        assert f"first {len(json.loads(data.text))} of 1000 items" in note.text


def test_with_no_limit_stderr_names_a_long_result_once(server, connect, capsys):
    server.tool(lambda: "x" * 1_100_000, name="long")
    server.tool(lambda: "x" * 1_100_000, name="allowed", max_result_bytes=2_000_000)
    client = connect(server)
    for name in ("long", "long", "allowed"):
        client.call_tool(name)
    assert capsys.readouterr().err.count("gave a result of 1.1 MB") == 1


def test_what_was_printed_and_errors_count_too(server, connect):
    @server.tool(capture_output=True, max_result_bytes=1000)
    def noisy(fails: bool):
        print("x" * 5000)
        if fails:
            raise ToolError("No.")
        return list(range(1000))

    printed, data, _ = connect(server).call_tool("noisy", {"fails": False}).content
    assert len(printed.text) + len(data.text) < 1000
    assert json.loads(data.text)[:2] == [0, 1]
    text = connect(server).call_tool("noisy", {"fails": True}).text
    assert text.startswith("No.\nxxx")
    assert len(text) < 1000


def test_a_query_set_fetches_no_further(serve):
    wire = serve("""
        import django
        from django.conf import settings
        settings.configure(
            INSTALLED_APPS=["django.contrib.contenttypes"],
            DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        )
        django.setup()
        from django.contrib.contenttypes.models import ContentType
        from django.db import connection, models
        fetched = []

        class Counted(models.IntegerField):
            def from_db_value(self, value, *rest):
                fetched.append(value)
                return value

        @server.tool(max_result_bytes=1000)
        def rows():
            with connection.schema_editor() as editor:
                editor.create_model(ContentType)
            ContentType.objects.bulk_create(ContentType(model=str(n)) for n in range(2000))
            return ContentType.objects.values(n=models.functions.Cast("id", Counted()))

        server.tool(lambda: len(fetched), name="fetched")
    """)
    kept = json.loads(wire.call("rows")["result"]["content"][0]["text"])
    assert len(kept) < int(text_in(wire.call("fetched"))) < len(kept) + 5


def test_a_worker_process_encodes_and_cuts(serve):
    source = """
        import fractions, itertools
        server.encoder(fractions.Fraction, float)

        @server.tool(process=True)
        def halves():
            return (fractions.Fraction(n, 2) for n in itertools.count())
    """
    data, note = serve(source, "--max-result-bytes", "500").call("halves")["result"]["content"]
    assert data["text"].startswith("[0.0,0.5,")
    assert note["text"].startswith("[Cut to fit 500 bytes.")


def test_a_generator_that_reuses_its_row_is_read_as_it_goes(cut):
    def reusing(row, change):
        for number in range(3):
            change(row, number)
            yield row

    flat = reusing({}, lambda row, n: row.update(n=n))
    assert cut(flat).text == '[{"n":0},{"n":1},{"n":2}]'
    nested = reusing([[]], lambda row, n: row[0].append(n))
    assert cut(nested).text == "[[[0]],[[0,1]],[[0,1,2]]]"


def test_a_row_that_fails_past_the_cut_is_not_missed(cut):
    class Row(pydantic.BaseModel):
        number: int

        @pydantic.computed_field
        def text(self) -> str:
            return "x" * (10 // (12 - self.number) + 400 * (self.number > 9))

    assert "first 10 of 99 items" in cut([Row(number=n) for n in range(99)], 700).text


def test_a_huge_value_in_a_row_is_not_walked(cut):
    huge = [0]
    for _ in range(20):
        huge = [huge] * 100
    assert cut([{"rows": huge}]).meta["mcpgreen/truncated"]
