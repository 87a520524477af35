"""Naming a field of a row that a form lacks adds the row."""

# ruff: noqa: F811

import html
import json

import pytest

from tests.expose.pages.form_site import post, site  # noqa: F401


def row(number, name="", prefix="lines"):
    start = f"{prefix}-{number}"
    return (
        f"<input type=hidden name={start}-id value='{name and 7}'>"
        f"<input name={start}-name value='{name}'>"
        f"<select name={start}-unit><option value=''><option selected>kg<option>m</select>"
    )


def counters(total, initial=0, most=1000, prefix="lines"):
    numbers = {"TOTAL": total, "INITIAL": initial, "MAX_NUM": most}
    return "".join(
        f"<input type=hidden name={prefix}-{name}_FORMS value={number}>"
        for name, number in numbers.items()
    )


TEMPLATE = row("__prefix__")
STORED = counters(1, 1) + row(0, "Felt")


def entries(site, page, values):
    """Return what is sent, less the template's own fields."""
    return {
        name.removeprefix("lines-"): value
        for name, value in site.request(page, values)[2]
        if "__prefix__" not in name
    }


@pytest.mark.parametrize(
    "template",
    [
        f"<div hidden>{TEMPLATE}</div>",
        f"<fieldset disabled>{TEMPLATE}</fieldset>",
        f"<template>{TEMPLATE}</template>",
        f"<template><tr><td>{TEMPLATE}</td></tr></template>",
        f"<script type=text/template>{TEMPLATE}</script>",
        f"<script type=text/template>{html.escape(TEMPLATE)}</script>",
        f"<script>if (a<b) rows.append(`<tr><td>{TEMPLATE}</tr>`.replace(/x/g, n))</script>",
        f"<script>var row = {json.dumps(TEMPLATE).replace('<', chr(92) + 'u003C')};</script>",
        f'<div data-prototype="{html.escape(TEMPLATE)}"></div>',
    ],
)
def test_new_rows_are_copies_of_the_template(site, template):
    values = {"lines-2-unit": "m", "lines-1-name": "Silk"}
    sent = entries(site, post(STORED + template), values)
    assert (sent["TOTAL_FORMS"], sent["INITIAL_FORMS"]) == ("3", "1")
    rows = [[sent[f"{number}-{name}"] for name in ("id", "name", "unit")] for number in range(3)]
    assert rows == [["7", "Felt", "kg"], ["", "Silk", "kg"], ["", "", "m"]]


def test_with_no_template_a_stored_row_is_copied_empty(site):
    sent = entries(site, post(STORED), {"lines-1-name": "Silk"})
    assert [sent[key] for key in ("0-id", "0-unit", "1-id", "1-unit")] == ["7", "kg", "", ""]


def test_with_no_template_a_spare_row_gives_the_defaults(site):
    sent = entries(site, post(counters(1) + row(0)), {"lines-0-unit": "m", "lines-1-name": "Silk"})
    assert [sent[key] for key in ("TOTAL_FORMS", "0-unit", "1-unit")] == ["2", "m", "kg"]


def test_no_row_is_added_unless_it_is_named(site):
    other = counters(0, prefix="lines-2") + row("__prefix__", prefix="lines-2")
    sent = entries(
        site, post(STORED + TEMPLATE + other), {"lines-0-name": "a", "lines-2-0-name": "b"}
    )
    assert [sent[key] for key in ("TOTAL_FORMS", "2-TOTAL_FORMS", "2-0-name")] == ["1", "1", "b"]


def test_a_hidden_delete_is_a_checkbox(site):
    page = post(f"{STORED}<input type=hidden name=lines-0-DELETE>")
    assert entries(site, page, {"lines-0-DELETE": True})["0-DELETE"] == "1"
    assert entries(site, page, {"lines-0-DELETE": False})["0-DELETE"] == ""


@pytest.mark.parametrize(
    ("controls", "key", "words"),
    [
        (STORED + TEMPLATE, "lines-2-name", "The next row of lines is 1, and not 2."),
        (STORED + TEMPLATE, "lines-1-nmae", "The nearest: lines-1-name"),
        (STORED + TEMPLATE, "lnies-1-name", "The nearest: lines-0-name"),
        (STORED + TEMPLATE, "lines-1-unit", "has no choice"),
        (STORED + TEMPLATE, "lines-1-id", "no field"),
        (STORED + TEMPLATE, "lines-__prefix__-name", "cannot be filled in"),
        (STORED + TEMPLATE, "lines-TOTAL_FORMS", "cannot be filled in"),
        (
            counters(1, 1, most=1) + row(0) + TEMPLATE,
            "lines-1-name",
            "no more rows of lines than 1",
        ),
        (counters(0), "lines-0-name", "offers no further row"),
        (row(0), "lines-1-name", "The nearest: lines-0-name"),
    ],
)
def test_a_row_that_cannot_be_added_is_refused(site, controls, key, words):
    assert words in site.refusal(post(controls), {key: "x"})


def field_list(rows, template):
    holder = f"<div class=row-template hidden>{html.escape(template)}</div>"
    return post(f"<div id=lines>{rows}{holder}</div><input name=after>")


def test_a_list_with_no_counter_goes_on_from_its_highest_row(site):
    page = field_list(
        "<input name=lines-3-name value=a>", "<input name=name><input name=n value=1>"
    )
    sent = site.sent(page, {"lines-4-name": "b"})
    assert sent == "lines-3-name=a&lines-4-name=b&lines-4-n=1&after="


def test_a_list_of_single_fields(site):
    page = field_list("", "<input name=''>")
    assert site.sent(page, {"lines-0": "a", "lines-1": "b"}) == "lines-0=a&lines-1=b&after="


def test_thousands_of_rows(site):
    stored = "".join(row(number, "Felt") for number in range(2000))
    page = post(counters(2000, 2000, most=4000) + stored + TEMPLATE)
    sent = entries(site, page, {f"lines-{number}-name": number for number in range(4000)})
    assert (sent["TOTAL_FORMS"], sent["1999-id"], sent["3999-name"]) == ("4000", "7", "3999")
