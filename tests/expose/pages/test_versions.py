"""A form whose rows or version are not those that the caller saw is refused."""

import secrets

import pytest

from tests.expose.pages import old_site
from tests.expose.pages.old_site import redirect

site, site_url, tools_for = old_site.site, old_site.site_url, old_site.tools_for
serve_site, tools = old_site.serve_site, old_site.tools

ANN = {"name": "Ann"}


def form_with(hidden):
    inputs = "".join(f'<input type="hidden" name="{k}" value="{v}">' for k, v in hidden.items())
    return (
        f'<form method="post">{inputs}<input name="name">'
        '<button name="save" value="yes">Save</button></form>'
    )


@pytest.mark.parametrize(
    "name",
    ["version", "order[lock_version]", "RowVersion", "lines-0-id", "lines[0][id]", "id[0]", "rev"],
)
def test_a_changed_form_is_refused_and_shown(site, tools, name):
    hidden = {name: "a1"}
    site.form("/edit", "Saved", lambda request: f"Now {hidden[name]}" + form_with(hidden))
    tools.open("/edit")
    hidden[name] = "b2"
    result = tools.submit("/edit", ANN)
    assert result.is_error
    assert name in result.text
    assert "Now b2" in result.text
    assert not site.posts()
    assert not tools.submit("/edit", ANN).is_error
    assert site.posts()[0][name] == "b2"


@pytest.mark.parametrize("name", ["csrf_token", "form_build_id", "uuid", "__VIEWSTATE", "nonce_id"])
def test_a_nonce_is_no_change_and_the_last_is_sent(site, serve_site, name):
    made = []

    def form(request):
        made.append(secrets.token_hex(8))
        return form_with({name: made[-1], "id": 7})

    site.form("/edit", "Saved", form)
    tools = serve_site()
    tools.open("/edit")
    assert not tools.submit("/edit", ANN).is_error
    assert site.posts() == [{name: made[-1], "id": "7", "name": "Ann", "save": "yes"}]


def test_a_token_in_a_fields_name_is_no_change(site, tools):
    site.form("/edit", "Saved", lambda request: form_with({secrets.token_hex(16): 1}))
    tools.open("/edit")
    assert not tools.submit("/edit", ANN).is_error


@pytest.mark.parametrize("location", ["/list", "/edit"])
def test_the_callers_own_change_is_no_conflict_and_a_later_one_is(site, tools, location):
    hidden = {"version": 1}

    def save(request):
        hidden["version"] += 1
        return redirect(location)

    site.form("/edit", save, lambda request: form_with(hidden))
    site.pages["/list"] = "The orders"
    tools.open("/edit")
    assert not tools.submit("/edit", ANN).is_error
    assert not tools.submit("/edit", ANN).is_error
    hidden["version"] += 1
    assert "has changed" in tools.submit("/edit", ANN).text
    assert len(site.posts()) == 2


def test_a_confirmation_is_not_taken_for_the_page_before_it(site, tools):
    site.form("/list", '<form method="post"><input type="hidden" name="id" value="7"></form>')
    tools.open("/list")
    assert not any(tools.submit("/list", ANN).is_error for _ in range(2))


ROW_FORMS = {
    "a number in the path": '<form method="post" action="/delete/{number}">',
    "a name in the path": '<form method="post" action="/delete/{name}">',
    "the query": '<form method="post" action="/delete?who={name}&token={nonce}">',
    "a hidden id": '<form method="post"><input type="hidden" name="id" value="{number}">',
    "a hidden name": '<form method="post"><input type="hidden" name="who" value="{name}">'
    '<input type="hidden" name="check" value="{nonce}">',
    "a button": '<form method="post"><button name="who" value="{name}">Drop</button>',
}


@pytest.mark.parametrize("form", ROW_FORMS)
@pytest.mark.parametrize("number", [1, "form 1"])
def test_one_form_for_each_row_when_rows_have_moved(site, tools, form, number):
    rows = {1: "ann", 2: "bob", 3: "cy"}

    def listing(request):
        return "".join(
            name
            + ROW_FORMS[form].format(number=key, name=name, nonce=secrets.token_hex(8))
            + "<button>Delete</button></form>"
            for key, name in rows.items()
        )

    site.form("/list", "Deleted", listing)
    site.pages.update(dict.fromkeys(["/delete", "/delete/3", "/delete/cy"], "Deleted"))
    tools.open("/list")
    for gone in (1, 2):
        del rows[gone]
        assert "has changed" in tools.submit("/list", form=number).text
    assert not site.posts()
    assert "Deleted" in tools.submit("/list", form=number).text


def test_a_form_that_has_only_moved_is_sent(site, tools):
    before = []
    site.form("/edit", "Saved", lambda request: "".join(before) + form_with({"id": 7}))
    tools.open("/edit")
    before.append('<form method="post"><input type="hidden" name="id" value="9"></form>')
    assert not tools.submit("/edit", ANN).is_error


def test_a_page_is_known_under_another_query_unless_that_names_another_record(site, tools):
    hidden = {"lines-0-id": 1}
    site.form("/rows", "Saved", lambda request: form_with(hidden))
    tools.open("/rows?from=list&order=1")
    hidden["lines-0-id"] = 2
    assert "has changed" in tools.submit("/rows?from=menu&order=1", ANN).text
    hidden["lines-0-id"] = 3
    assert not tools.submit("/rows?order=2", ANN).is_error


@pytest.mark.parametrize(("key", "is_refused"), [("lines-0-qty", False), ("lines-1-qty", True)])
def test_an_added_row_matters_only_if_the_call_names_it(site, tools, key, is_refused):
    ids = [7]

    def form(request):
        rows = "".join(
            f'<input type="hidden" name="lines-{n}-id" value="{each}"><input name="lines-{n}-qty">'
            for n, each in enumerate(ids)
        )
        return (
            f'<form method="post"><input type=hidden name=lines-TOTAL_FORMS value={len(ids)}>{rows}'
        )

    site.form("/edit", "Saved", form)
    tools.open("/edit")
    ids.append(8)
    assert ("has changed" in tools.submit("/edit", {key: 5}).text) == is_refused
    assert len(site.posts()) == (not is_refused)
