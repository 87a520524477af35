"""`find`, `offset` and the limits on a page and on a result."""

import json
import re

import pytest

from tests.expose.pages.readable import content_of, post_form, reading

HEADINGS = "|Order|Customer|\n|-|-|\n"


def table(count):
    rows = "".join(f'<tr><td>{number}<td>Zoë "{number}"' for number in range(count))
    return f"<table><tr><th>Order<th>Customer{rows}</table>"


def choices(count):
    options = "".join(f"<option value={number}>Depot no {number}" for number in range(1, count + 1))
    return post_form(f"<label>Where <select name=depot>{options}</select></label>")


def orders_in(results):
    return [
        int(each) for result in results for each in re.findall(r'\|(\d+)\|Zoë "\1"\|', result.text)
    ]


@pytest.fixture
def site():
    with reading() as reader:
        yield reader


def test_the_offsets_give_every_row_once_under_its_headings(site):
    site.serve(table(4000))
    results = site.parts()
    assert len(results) > 2
    assert orders_in(results) == list(range(4000))
    assert all(content_of(result).startswith(HEADINGS) for result in results)
    assert all(result.meta["mcpgreen/truncated"] for result in results[:-1])


def test_the_offsets_hold_when_other_pages_are_read_between_them(site):
    site.serve(f"<aside><a href=/staff/stock/>Stock</a></aside>{table(2000)}")
    first = site.open()
    site.open("/staff/other/")
    second = site.open(offset=first.meta["mcpgreen/next_offset"])
    assert orders_in([first, second]) == list(range(2000))


def test_a_line_that_is_longer_than_a_part_is_cut_between_words(site):
    words = [f"wörd{number}" for number in range(6000)]
    site.serve("<h1>Notes</h1>" + " ".join(words))
    assert [word for each in site.parts() for word in re.findall(r"wörd\d+", each.text)] == words


def test_an_offset_past_the_end_is_refused(site):
    site.serve("Hats")
    result = site.open(offset=4)
    assert result.is_error
    assert "ends at the offset 4" in result.text


def test_find_keeps_each_line_with_its_heading_its_columns_and_its_form(site):
    html = f"<h2>Open</h2>{table(30)}<h2>Notes</h2><p>Ring first" + post_form(
        "<label>Town <input name=a></label>"
    )
    only = "[This is only what has those words.]\n"
    assert site.read(html, find="ZOË 17") == f'{only}## Open\n{HEADINGS}|17|Zoë "17"|'
    assert site.read(html, find="town") == only + '## Notes\n{form 1}\nTown {a: ""}'
    assert "Ring first" in site.read(html, find="notes")
    assert site.read(html, find="absent") == "Nothing on the page has those words."


def test_find_says_when_no_line_has_all_the_words(site):
    text = site.read(table(30), find="17 absent")
    assert "no line has them all" in text
    assert text.endswith('|17|Zoë "17"|')


def test_what_find_keeps_has_offsets_too(site):
    site.serve(table(9000))
    results = site.parts(find="7")
    assert "the same `find`" in results[0].text
    assert orders_in(results) == [number for number in range(9000) if "7" in str(number)]


def test_a_long_list_of_choices_says_how_to_get_the_rest(site):
    assert 'and 2980 more, which find="depot" lists' in site.read(choices(3000))
    assert "choices: Depot no 2999 (2999); and" in site.read(choices(3000), find="where 2999")
    listed = "".join(result.text for result in site.parts(find="depot"))
    # The first is also the field's value.
    assert re.findall(r"Depot no (\d+) \(\1\)", listed)[1:] == [str(n) for n in range(1, 3001)]


def test_find_in_a_download_keeps_whole_records(site):
    assert site.read("id,name\n1,Ann\n2,Ben\n3,Cleo", "text/csv", find="ben").endswith(
        "]\nid,name\n2,Ben"
    )
    records = [{"id": number, "note": "a}, {b"} for number in range(30)]
    text = site.read(json.dumps(records), "application/json", find="17")
    assert text.splitlines()[1:] == [json.dumps(records[17]) + ","]


def test_long_json_can_be_put_together_again(site):
    records = [{"id": number, "note": "a}, {b"} for number in range(2000)]
    site.serve(json.dumps(records), "application/json")
    parts = [content_of(result).partition("\n[This is up to")[0] for result in site.parts()]
    assert len(parts) > 1
    assert json.loads("".join(parts)) == records


def test_each_part_keeps_within_max_result_bytes():
    messages = "".join(f"<div class=alert>Message {number} of many</div>" for number in range(50))
    with reading(max_result_bytes=1500) as site:
        site.serve(messages + table(300))
        results = site.parts()
    assert orders_in(results) == list(range(300))
    assert "> There are more, in the page." in results[0].text
    assert max(len(json.dumps(each.raw, ensure_ascii=False).encode()) for each in results) <= 1500


def test_a_file_past_max_result_bytes_is_refused():
    with reading(max_result_bytes=1500) as site:
        site.serve(b"\x89PNG\0" * 500, "image/png")
        result = site.open()
    assert result.is_error
    assert "The file has 2,500 bytes, and is not shown" in result.text


@pytest.mark.parametrize(
    ("content_type", "words"), [("text/html", "runs past 10 MiB"), ("image/png", "is not shown")]
)
def test_a_page_or_a_file_past_its_limit_is_refused(site, content_type, words):
    site.serve(b"a" * (11 << 20), content_type)
    result = site.open()
    assert result.is_error
    assert words in result.text
