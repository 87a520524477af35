"""How `submit_form` puts values into a form, and which it refuses."""

# ruff: noqa: F811

import html

import pytest
from hypothesis import given, settings, strategies as st

from tests.expose.pages.form_site import post, site  # noqa: F401
from tests.support import size

STATE = (
    "<select name=s><option value=''>--<option value=o selected>Open<option value=p>Paid</select>"
)
DAYS = "<select name=d multiple><option value=1 selected>Mon<option value=2>Tue</select>"
BOXES = (
    "<label><input type=checkbox name=t[] value=r checked> Red</label>"
    "<label><input type=checkbox name=t[] value=g> Green</label>"
)
RADIOS = BOXES.replace("checkbox", "radio").replace("t[]", "c")
ONE_ROW = "<input type=checkbox name=chosen value=7>"
REFERENCES = (
    "<label for=a>Authors</label>"
    "<input type=hidden id=a name=a value=1,2 data-multiple=1 data-separator=, data-url=/lookup>"
)
RICH_TEXT = """<label for=b>Body</label><input type=hidden id=b name=b value='{"blocks": []}'>"""
MULTIPART = "enctype=multipart/form-data"
FILE = {"filename": "a.txt", "text": "é"}


@pytest.mark.parametrize(
    ("controls", "key"),
    [
        ("<label for=x>Full name:</label><input id=x name=n>", "n"),
        ("<label for=x>Full name:</label><input id=x name=n>", "full  NAME"),
        ("<label>Full name * <input name=n></label>", "Full name"),
        ("<label>Notes <textarea name=n>old</textarea></label>", "Notes"),
        ("<input name=n aria-label=Town>", "Town"),
        ("<input name=n placeholder=Town>", "Town"),
        ("<table><tr><td>Town:</td><td><input name=n></td></tr></table>", "Town"),
        ("Town <input type=hidden><input name=n>", "Town"),
        ("<input name=n>", "N"),
    ],
)
def test_a_key_is_a_name_or_a_label(site, controls, key):
    assert site.sent(post(controls), {key: "x"}) == "n=x"


@pytest.mark.parametrize(
    ("controls", "values", "sent"),
    [
        ("<input name=a><label>a <input name=b></label>", {"a": "x"}, "a=x&b="),
        ("<input name=a value=1><input name=b>", {"a": None, "b": 2.0}, "a=&b=2"),
        ("<textarea name=a></textarea>", {"a": {"k": ["é"]}}, 'a={"k": ["é"]}'),
        ("<input name=a readonly class=datepicker>", {"a": "2024"}, "a=2024"),
        ("<input name=q[] value=1 readonly><input name=q[]>", {"q[]": [1, 5]}, "q[]=1&q[]=5"),
        (STATE, {"s": "p"}, "s=p"),
        (STATE, {"s": "paid"}, "s=p"),
        (STATE, {"s": "Paid (p)"}, "s=p"),
        (STATE, {"s": None}, "s="),
        (DAYS, {"d": ["Tue", 1]}, "d=1&d=2"),
        (DAYS, {"d": "Tue"}, "d=2"),
        (DAYS, {"d": []}, ""),
        (f"<input type=hidden name=d>{DAYS}", {"d": []}, "d="),
        ("<select name=s><option value=2>Yes<option value=3>No</select>", {"s": False}, "s=3"),
        ("<select name=s><option value=2>1<option value=1>2</select>", {"s": "2 (1)"}, "s=1"),
        ("<input type=checkbox name=a>", {"a": True}, "a=on"),
        ("<input type=checkbox name=a value=0>", {"a": True}, "a=0"),
        ("<input type=checkbox name=a checked>", {"a": False}, ""),
        ("<input type=checkbox name=a checked>", {"a": "no"}, ""),
        ("<input type=checkbox name=a checked>", {"a": 0}, ""),
        (ONE_ROW, {"chosen": 7}, "chosen=7"),
        (ONE_ROW, {"chosen": [7]}, "chosen=7"),
        (BOXES, {"t[]": ["Green"]}, "t[]=g"),
        (BOXES, {"t": ["r", "g"]}, "t[]=r&t[]=g"),
        (BOXES, {"t[]": False}, ""),
        (BOXES, {"Green": True}, "t[]=r&t[]=g"),
        (f"<fieldset><legend>Tags</legend>{BOXES}</fieldset>", {"Tags": "g"}, "t[]=g"),
        (BOXES.replace("checked", "checked disabled"), {"t[]": ["r", "g"]}, "t[]=g"),
        (RADIOS, {"c": "Green"}, "c=g"),
        (RADIOS, {"Green": True}, "c=g"),
        (REFERENCES, {"Authors": [2, 3]}, "a=2,3"),
        (RICH_TEXT, {"Body": {"blocks": [1]}}, 'b={"blocks": [1]}'),
        ("<input type=hidden name=token_list>", {"token_list": "x"}, "token_list=x"),
        ("<input type=hidden name=all value=false class=all>", {"all": True}, "all=true"),
        ("<input type=hidden name=all value=0 class=all>", {"all": False}, "all=0"),
    ],
)
def test_values(site, controls, values, sent):
    assert site.sent(post(controls), values) == sent


def test_a_groups_label_may_be_for_its_first_button(site):
    form = post(
        "<label for=c0>Colour:</label><ul>"
        "<li><label for=c0><input type=radio id=c0 name=c value=r> Red</label>"
        "<li><label for=c1><input type=radio id=c1 name=c value=g> Green</label></ul>"
    )
    assert site.sent(form, {"Colour": "Red"}) == "c=r"
    assert site.sent(form, {"Colour": "Green"}) == "c=g"


@pytest.mark.parametrize(
    ("controls", "values", "words"),
    [
        ("<input name=title><input name=price>", {"titel": "x"}, "The nearest: title."),
        ("<input name=title><input name=price>", {"zzz": "x"}, "It has: title, price."),
        ("<input name=at_0><input name=at_1>", {"at": "x"}, "at_1"),
        ("<input name=a title=T><input name=b title=T>", {"T": "x"}, "Name one: a, b."),
        ("<input name=a title=T>", {"a": "x", "T": "y"}, "are one field"),
        ("<input name=a disabled>", {"a": "x"}, "cannot be changed"),
        ("<input name=a readonly>", {"a": "x"}, "cannot be changed"),
        ("<fieldset disabled><input name=a></fieldset>", {"a": "x"}, "cannot be changed"),
        ("<input name=a>", {"a": "x\ny"}, "takes one line"),
        ("<input name=a>", {"a": ["x"]}, "takes one text"),
        ("<input name=q[]><input name=q[]>", {"q[]": "x"}, "a list of 2 values"),
        ("<input name=q[] readonly><input name=q[]>", {"q[]": [1, 2]}, "cannot be changed"),
        ("<input type=hidden name=_method value=patch>", {"_method": "delete"}, "hidden field"),
        ("<input type=hidden name=_method>", {"_method": "delete"}, "hidden field"),
        ("<input type=hidden name=user_id value=0 class=u>", {"user_id": 1}, "hidden field"),
        ("<input type=hidden name=__VIEWSTATE value=x>", {"__VIEWSTATE": "y"}, "hidden field"),
        (STATE, {"s": "Payd"}, "The nearest: Paid (p)."),
        (STATE, {"s": ["o", "p"]}, "takes one choice"),
        (STATE.replace("value=p", "value=p disabled"), {"s": "Paid"}, "'Paid' disabled"),
        (STATE.replace("Open", "Paid"), {"s": "Paid"}, "Give one of: Paid (o), Paid (p)."),
        ("<select name=s><option value=2>1<option value=1>2</select>", {"s": 1}, "several choices"),
        ("<select name=s></select>", {"s": {"id": 1}}, "a value or a label"),
        (DAYS, {"d": ["Mon", "Sun"]}, "has no choice 'Sun'"),
        ("<input type=checkbox name=a>", {"a": "perhaps"}, "has no choice"),
        (ONE_ROW, {"chosen": 1}, "has no choice '1'"),
        (BOXES, {"t[]": True}, "has no choice"),
        (RADIOS, {"c": ["r", "g"]}, "takes one choice"),
        (RADIOS, {"Red": False}, "only by choosing another"),
        (RADIOS, {"Red": True, "Green": True}, "are one field"),
        (RICH_TEXT, {"Body": "Hello"}, "Give JSON"),
        ("<input type=file name=f>", {"f": FILE}, "not multipart"),
    ],
)
def test_a_refusal_sends_nothing(site, controls, values, words):
    assert words in site.refusal(post(controls), values)


@pytest.mark.parametrize(
    "select",
    [
        "<select name=s class=admin-autocomplete data-ajax--url=/x><option value=1 selected>One",
        "<select name=s data-autocomplete-light-url=/x><option value=''>--",
        "<select name=s class=select2><option value=''><option value=1 selected>One",
        "<select name=s data-tags=true><option>a<option>b",
        "<select name=s data-chained-to=country><option value=1>Oslo<option value=2>Bergen",
        "<select name=s><option value=''>Choose a country first",
        "<select name=s multiple>",
    ],
)
def test_a_list_that_a_script_fills_in_takes_any_value(site, select):
    assert site.sent(post(f"{select}</select>"), {"s": 42}) == "s=42"


def test_a_whole_list_under_a_widget_takes_only_its_own(site):
    form = post("<select name=s class=select2 autocomplete=off><option>a<option>b</select>")
    assert "has no choice" in site.refusal(form, {"s": 42})


def test_files(site):
    form = post("<input type=file name=f><input type=file name=g multiple>", MULTIPART)
    picture = {"filename": "b.png", "base64": "AP\n8="}
    assert site.request(form, {"f": FILE, "g": [picture, {**FILE, "type": "a/b"}]})[2] == [
        ("f", r"a.txt text/plain b'\xc3\xa9'"),
        ("g", r"b.png image/png b'\x00\xff'"),
        ("g", r"a.txt a/b b'\xc3\xa9'"),
    ]


@pytest.mark.parametrize(
    "file",
    [
        "a.txt",
        [FILE, FILE],
        {"text": "x"},
        {"filename": "a"},
        {"filename": "a", "base64": "!"},
        {"filename": "a", "text": 1},
        {**FILE, "base64": ""},
        {**FILE, "path": "a.txt"},
        {**FILE, "type": "a/b\r\nc: d"},
    ],
)
def test_what_is_no_file_is_refused(site, file):
    assert " file" in site.refusal(post("<input type=file name=f>", MULTIPART), {"f": file})


TEXT = st.text("ab é日😀&<>\"'=+%;", max_size=6)


@st.composite
def fields(draw, name):
    """Return a field's HTML and the values that it sends; then a value to give, and those sent."""
    kind = draw(st.sampled_from(["text", "textarea", "checkbox", "radio", "select", "multiple"]))
    old, new = draw(TEXT), draw(TEXT)
    if kind == "text":
        return f'<input name={name} value="{html.escape(old)}">', [old], new, [new]
    if kind == "textarea":
        return f"<textarea name={name}>{html.escape(old)}</textarea>", [old], new, [new]
    choices = ["v0", "v1", "v2"]
    count = {"min_size": 1, "max_size": 1} if kind in ("radio", "select") else {}
    old, new = (sorted(draw(st.sets(st.sampled_from(choices), **count))) for _ in range(2))
    if kind in ("checkbox", "radio"):
        boxes = [
            f"<input type={kind} name={name} value={v} {'checked' * (v in old)}>" for v in choices
        ]
        return "".join(boxes), old, new, new
    options = "".join(f"<option {'selected' * (v in old)}>{v}" for v in choices)
    return f"<select name={name} {kind}>{options}</select>", old, new, new


@settings(max_examples=size(100, 2000))
@given(st.data())
def test_a_field_that_was_not_named_never_changes(site, data):
    controls, values, expected = "", {}, []
    for name in ("f", "f1", "f-1-f", "f[]", "F", "g")[: data.draw(st.integers(1, 6))]:
        control, old, value, new = data.draw(fields(name))
        is_named = data.draw(st.booleans())
        controls += control
        if is_named:
            values[name] = value
        expected += [(name, each) for each in (new if is_named else old)]
    assert site.request(post(controls), values)[2] == expected


def test_thousands_of_fields_and_choices(site):
    inputs = "".join(f"<div><input name=f{n} value={n}></div>" for n in range(5000))
    options = "".join(f"<option value={n}>Item {n}" for n in range(50_000))
    form = post(f"{inputs}<select name=s>{options}</select>")
    entries = site.request(form, {"F4999": "x", "s": "Item 49999"})[2]
    assert entries[-3:] == [("f4998", "4998"), ("f4999", "x"), ("s", "49999")]
    assert "Item 49999 (49999)" in site.refusal(form, {"s": "Item 49999x"})
