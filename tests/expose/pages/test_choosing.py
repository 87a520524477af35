"""Which form, button or link `submit_form` takes, and which forms only a script could send."""

# ruff: noqa: F811

import pytest

from tests.expose.pages.form_site import post, site  # noqa: F401

SEARCH = "<form action=/find><input name=q><button>Search</button></form>"
EDIT = (
    "<form method=post action=/edit id=edit><input name=q><input name=title value=Hat>"
    "<input type=submit name=save value=Save><button name=do value=copy id=c>Make a copy</button>"
    "<button name=do value=print disabled>Print</button><button type=button>Preview</button></form>"
)
NOTE = "<form method=post action=/note name=note><input name=text><button>Save</button></form>"
PAGE = SEARCH + EDIT + NOTE
TITLE = "<input name=title value=Hat>"
NEEDS_A_SCRIPT = "needs JavaScript"


@pytest.mark.parametrize(
    ("arguments", "path"),
    [
        ({"values": {"title": "x"}}, "/edit"),
        ({"values": {"text": "x"}, "button": "Save"}, "/note"),
        ({"values": {"q": "x"}}, "/edit"),
        ({"values": {"q": "x"}, "button": "search"}, "/find"),
        ({"values": {"q": "x"}, "form": 1}, "/find"),
        ({"form": "form 3"}, "/note"),
        ({"form": "#edit"}, "/edit"),
        ({"form": "note", "button": "Save"}, "/note"),
        ({"form": "/find"}, "/find"),
    ],
)
def test_the_form_is_the_one_with_the_values_and_the_button(site, arguments, path):
    assert site.request(PAGE, **arguments)[1] == path


def test_a_form_that_is_not_served_comes_last(site):
    assert site.request(NOTE.replace("/note", "/private") + NOTE)[1] == "/note"


def test_a_button_may_make_its_form_post(site):
    page = SEARCH + "<form action=/keep><input name=q><button formmethod=post>Keep</button></form>"
    assert site.request(page, {"q": "x"})[:2] == ("POST", "/keep")


def test_another_forms_label_does_not_hide_a_buttons_name(site):
    page = NOTE + post(f"{TITLE}<button name=save value=1>Keep</button>")
    assert site.sent(page, {"title": "x"}, button="save") == "title=x&save=1"


@pytest.mark.parametrize(
    ("button", "entry"),
    [
        (None, "save=Save"),
        ("save", "save=Save"),
        ("make a COPY", "do=copy"),
        ("copy", "do=copy"),
        ("do=copy", "do=copy"),
        ("c", "do=copy"),
    ],
)
def test_a_button_is_a_label_a_name_or_a_value(site, button, entry):
    assert site.sent(EDIT, button=button) == f"q=&title=Hat&{entry}"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            {"button": "Save"},
            'form 2 (q, title, "Save", "Make a copy", "Print"); form 3 (text, "Save")',
        ),
        ({}, "Several forms fit"),
        ({"form": 4}, "no form '4'. It has: form 1"),
        ({"values": {"title": "x", "text": "x"}}, "not in one form with the other values"),
        ({"values": {"title": "x"}, "button": "Search"}, "not in one form with the button"),
        ({"values": {"title": "x"}, "form": 3}, "'title' is in another form"),
        ({"button": "Search", "form": 3}, "'Search' is in another form"),
        ({"values": {"txet": "x"}}, "The nearest: text."),
        ({"values": {"save": "x"}}, "a hidden field or a button"),
        ({"button": "Make copy"}, "The nearest: Make a copy."),
        ({"button": "Print"}, "is disabled"),
        ({"button": "Preview"}, NEEDS_A_SCRIPT),
    ],
)
def test_what_is_not_clear_is_refused(site, arguments, words):
    assert words in site.refusal(PAGE, **arguments)


def test_enter_does_not_pass_over_a_disabled_first_button(site):
    assert "disabled" in site.refusal(post("<button disabled>Save</button><button>Delete</button>"))


def test_buttons_with_one_label(site):
    assert site.sent(post("<button name=a value=1>Save</button>" * 2), button="Save") == "a=1"
    rows = post(
        "<button name=drop value=1>Delete</button><button name=drop value=2>Delete</button>"
    )
    assert "Give one of: drop=1, drop=2." in site.refusal(rows, button="Delete")
    assert site.sent(rows, button="drop=2") == "drop=2"
    rows = post("".join(f"<button formaction=/drop/{n}>Delete</button>" for n in (1, 2)))
    assert "No name tells them apart" in site.refusal(rows, button="Delete")


def test_one_of_thousands_of_forms(site):
    page = "".join(post(f"<input name=n value={n}><button>Drop</button>") for n in range(2000))
    assert site.sent(page, button="Drop", form=2000) == "n=1999"
    assert "and 1990 more" in site.refusal(page, button="Drop")


def test_a_button_may_be_a_link(site):
    links = (
        "<a href=/drop?n=1 onclick='return confirm(1)'>Drop</a><a href=/pin title=Pin><i></i></a>"
    )
    assert site.request(PAGE + links, button="Drop") == ("GET", "/drop", [("n", "1")])
    assert site.request(PAGE + links, button="Pin")[1] == "/pin"
    assert "takes no `values`" in site.refusal(PAGE + links, {"q": "x"}, button="Drop")
    links += "<a href=/drop?n=2>Drop</a>"
    assert "/drop?n=1, /drop?n=2" in site.refusal(links, button="Drop")
    assert site.sent(links, button="/drop?n=2") == "n=2"


@pytest.mark.parametrize(
    "attributes",
    [
        "href=#",
        "href='javascript:drop(1)'",
        "href='javascript:void(0)' onclick=\"actions.execute('delete')\"",
        "href=/orders/1 data-method=delete",
        "href=/orders/1 data-turbo-method=delete",
        "href=/orders/1 hx-delete=/orders/1",
        "href=/orders/1 onclick='var f = makeForm(this); f.submit(); return false'",
        "href=# onclick='document.forms[0].q.value = 1; document.forms[0].submit()'",
        "href='javascript:document.forms[9].submit()'",
        "href=\"javascript:__doPostBack('a','b')\"",
    ],
)
def test_a_link_that_needs_a_script_is_refused(site, attributes):
    assert NEEDS_A_SCRIPT in site.refusal(f"{PAGE}<a {attributes}>Drop</a>", button="Drop")


@pytest.mark.parametrize(
    "control",
    [
        "<a href=# onclick='document.forms[1].submit(); return false;'>Send</a>",
        "<a href=\"javascript:document.getElementById('f').submit()\">Send</a>",
        "<a href=\"javascript:document.forms['f'].submit();\">Send</a>",
        "<button type=button name=b onclick='this.form.submit()'>Send</button>",
    ],
)
def test_a_script_that_only_sends_the_form_is_a_button(site, control):
    page = SEARCH + post(f"{TITLE}<button name=no>No</button>{control}", "id=f")
    assert site.sent(page, {"title": "x"}, button="Send") == "title=x"


def test_boxes_that_a_script_would_copy_into_a_form_are_refused(site):
    page = "<input type=checkbox name=rowid value=1>" + post("<input type=hidden name=action>")
    assert NEEDS_A_SCRIPT in site.refusal(page, {"action": "delete", "rowid": [1]})
    assert NEEDS_A_SCRIPT in site.refusal("<input name=title>", {"title": "x"})


@pytest.mark.parametrize(
    "form",
    [
        f"<form method=post action='javascript:save()'>{TITLE}</form>",
        f"<form method=dialog>{TITLE}</form>",
        f"<form action=/orders/1 data-method=PUT>{TITLE}</form>",
        f"<form hx-post=/save>{TITLE}</form>",
        f"<form method=post hx-post=/save>{TITLE}</form>",
        f"<form @submit.prevent=save>{TITLE}</form>",
        f"<form onsubmit='save(this); return false'>{TITLE}</form>",
        "<form><input id=title><button>Save</button></form>",
        post(f"{TITLE}<button hx-delete=/orders/1>Delete</button>"),
        post(f"{TITLE}<button onclick=\"this.form.action='/drop'\">Delete</button>"),
        post("<input type=hidden name=op value=save><button onclick=\"form.op.value='drop'\">"),
        post("<input type=hidden name=body id=b>", "onsubmit=\"$('#b').val(editor.html())\""),
        post("<select name=m[] multiple><option>Ann</select>", "onsubmit='selectAll(this)'"),
        post("""<div id=body data-block data-w-block-arguments-value='[[{"type": "p"}]]'></div>"""),
        post("""<div id=body data-block='{"a": 1}' data-value='[]'></div>"""),
        post("""<input type=hidden name=tags><div id=tags data-items='["a"]'></div>"""),
        post("""<div data-react-props='{"lines": [1]}'></div>"""),
        post("<label for=body>Body</label><div id=body data-controller=editor></div>"),
        post("<div contenteditable>Old text</div><input type=hidden name=body>"),
        post("<div id=editor><p>Old text</p></div> <input type=hidden name=body>"),
        post("<sl-select name=size><sl-option>Small</sl-option></sl-select>"),
        post("<input name=title v-model=order.title>"),
        post("<input type=hidden name=lines :value='JSON.stringify(lines)'>"),
        post(
            "<select name=size x-model=size><option>S<option>L</select>", "x-data=\"{size: 'L'}\""
        ),
        post("<input type=hidden name=csrf value=1><input ng-model=title>"),
    ],
)
def test_a_form_that_needs_a_script_is_refused(site, form):
    assert NEEDS_A_SCRIPT in site.refusal(form, form=1)


@pytest.mark.parametrize(
    ("controls", "attributes"),
    [
        ("", """data-rules='{"title": "required"}' onsubmit='return check(this)'"""),
        ("", "hx-post=/sent"),
        ("", "@submit.prevent=save"),
        ("<button data-method=post onclick=\"this.value='Wait'; return confirm('Sure?')\">", ""),
        ("""<input name=at data-options='{"format": "Y"}'>""", ""),
        ("""<div id=row data-row='{"id": 1}'><input name=a></div>""", ""),
        ("""<div id=tip data-tip='{"a": 1}'>Some help</div>""", ""),
        ("""<div id=picker data-config='{"zoom": 3}'></div>""", ""),
        ("""<div id=sales-chart data-series='[[1, 2]]'></div>""", ""),
        ("<div id=errors data-for=title></div><div class=clear></div>", ""),
        ("""<script id=data type=application/json>{"a": 1}</script>""", ""),
        ("""<textarea name=b data-mce-conf='{"a": 1}'>Old</textarea><div id=b-editor></div>""", ""),
        ("""<textarea name=b>{"a": 1}</textarea><div id=tree data-json='{"a": 1}'></div>""", ""),
        ("<label for=e>B</label><div id=e data-for=b></div><p><textarea name=b></textarea>", ""),
        (
            "<input type=hidden name=next><textarea name=b>&lt;p>Old&lt;/p> text</textarea>"
            "<div contenteditable><p>Old</p> text</div>",
            "",
        ),
        ("<div contenteditable></div><input type=hidden name=b>", ""),
        ("<span contenteditable=false>Fixed</span><input type=hidden name=b>", ""),
        ("<input type=hidden name=b id=b value=Old><trix-editor input=b></trix-editor>", ""),
        ("<ion-icon name=save></ion-icon><a name=top></a>", ""),
        ("<input name=a x-model=a value=''><input x-model=filter>", ""),
        (
            "<input name=a x-model=a><input type=checkbox name=b x-model=b>",
            "x-data=\"{a: '', b: false}\"",
        ),
        ("<input type=radio name=r v-model=r><input type=radio name=r v-model=r checked>", ""),
    ],
)
def test_an_ordinary_form_is_not_taken_for_a_scripts(site, controls, attributes):
    assert site.sent(post(TITLE + controls, attributes), {"title": "Cap"}).startswith("title=Cap")


OPERATION = "<input type=hidden name=op value=save><textarea name=body></textarea>"


@pytest.mark.parametrize(
    "script",
    [
        "function setOp(o) { document.f.op.value = o }",
        "var setOp = function (o) { if (o) { put('op', o) } };"
        "function put(n, v) { f[n].value = v }",
        "function setOp(o) { document.f.action = '/' + o }",
        "/* It is in another file. */",
    ],
)
def test_a_button_whose_function_says_what_to_do_is_refused(site, script):
    buttons = "<button>Save</button><button onclick=\"setOp('delete')\">Delete</button>"
    page = f"<script>{script}</script>{post(OPERATION + buttons)}"
    assert NEEDS_A_SCRIPT in site.refusal(page, button="Delete")
    assert site.sent(page, button="Save") == "op=save&body="


def test_a_function_that_only_checks_a_form_is_passed_over(site):
    script = (
        "<script>function validate() { f.body.value = f.body.value.trim(); return f.op.value == 1 }"
        "function other() { f.op.value = 2 }</script>"
    )
    buttons = "<button onclick=\"return confirm('Sure')\">Save</button><button>Copy</button>"
    page = script + post(OPERATION + buttons, "onsubmit='return validate()'")
    assert site.sent(page) == "op=save&body="


def test_a_field_whose_script_sets_another_is_mentioned(site):
    page = post(
        "<select name=how[note]><option><option selected>NULL</select>"
        "<input name=note oninput=\"this.form['how[note]'].selectedIndex = 0\">"
    )
    assert "may also set how[note]" in site.submit(page, {"note": "x"}).text
    assert "may also" not in site.submit(page, {"note": "x", "how[note]": ""}).text


def test_values_are_not_sent_with_a_first_button_that_deletes(site):
    page = post(f"{TITLE}<button name=a>Delete</button><button name=b>Save</button>")
    assert "as `button`: Save." in site.refusal(page, {"title": "x"})
    assert site.sent(page, {"title": "x"}, button="Delete") == "title=x&a="
    assert site.sent(post(f"{TITLE}<button>Cancel order</button>"), {"title": "x"}) == "title=x"


def test_a_hint_has_no_links_text(site):
    page = "<dl><dt>API key<dd><a href=/k>hunter2hunter2</a></dl>" + NOTE
    for wanted in ("Nope", "hunter2"):
        assert "hunter2hunter2" not in site.refusal(page, button=wanted)
