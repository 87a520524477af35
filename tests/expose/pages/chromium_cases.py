"""Forms to send twice: by `submit_form` with `values` and `button`, and by `steps` in Chromium."""

import base64
from typing import NamedTuple

UTF8 = "text/html; charset=utf-8"
MULTIPART = "enctype=multipart/form-data"
GO = "<button id=go>Go</button>"
# Each of the older charsets lacks some of these.
MIXED = "é € Ж 日本 ① ～ 한 😀 ¥ \\ ~"  # noqa: RUF001
# Python's tables for some of the large charsets differ from the web's in a few symbols.
COMMON_CJK = "日本 中文 한 😀 \\ ~"


class Case(NamedTuple):
    # The bytes of a page, or the path of one on the libraries' site.
    page: object
    steps: list
    values: dict
    button: object = None
    form: object = None
    content_type: str = UTF8


def fill(name, text):
    return ["fill", f'[name="{name}"]', text]


def select(name, *values):
    return ["select", f'[name="{name}"]', [{"value": value} for value in values]]


def click(selector):
    return ["click", selector]


def enter(selector):
    return ["enter", selector]


def upload(name, *files):
    encoded = [[file, kind, base64.b64encode(data).decode()] for file, kind, data in files]
    return ["upload", f'[name="{name}"]', encoded]


def page(html, *steps, values=None, button=None, form=None, codec="utf-8", content_type=UTF8):
    """A case for some HTML. Unless a step presses Enter, the last is to press #go."""
    if not any(step[0] == "enter" for step in steps):
        steps = [*steps, enter("#go")]
    body = html if isinstance(html, bytes) else html.encode(codec, "xmlcharrefreplace")
    return Case(body, list(steps), values or {}, button, form, content_type)


def post(controls, *steps, attributes="", head="", **options):
    """A case for a form that posts, and ends with the button #go."""
    form = f"<form method=post action=/sent novalidate {attributes}>{controls}{GO}</form>"
    return page(f"<!doctype html>{head}{form}", *steps, **options)


def typed(controls, values, **options):
    """A case in which each of `values` is typed into the field of its name."""
    return post(controls, *(fill(*each) for each in values.items()), values=values, **options)


def in_charset(label, codec, attributes="", head="", text=MIXED):
    """A case in which the page has `text`, and it is typed too. A label goes in the header."""
    return typed(
        f'<input name="kept {text[0]}" value="{text}"><input name=new>'
        "<input type=hidden name=_charset_>",
        {"new": text},
        attributes=attributes,
        head=head,
        codec=codec,
        content_type=f"text/html; charset={label}" if label else "text/html",
    )


def library(path, *steps, values=None, button=None, form=None):
    return Case(path, list(steps), values or {}, button, form)


OWNERS = {
    "form attribute": page(
        "<input name=before value=1 form=f><form id=f method=post><input name=in value=2>"
        "<input name=other value=3 form=g><input name=lost value=4 form=none>"
        "<input name=blank value=4 form=''></form><form id=g></form>"
        "<textarea name=after form=f>5</textarea><button id=go form=f name=b value=6>Go</button>"
    ),
    "form attribute names the first element with that id": post(
        "<input name=a value=1 form=f><input name=b value=2>", attributes="id=f", head="<p id=f>"
    ),
    "form between table and row": page(
        "<table><form method=post action=/sent><input type=hidden name=h value=1>"
        f"<tr><td><input name=a value=2></td><td>{GO}</td></tr></form></table><input name=out>"
    ),
    "a form for each row": page(
        "<table><tr><form method=post action=/one><td><input name=a value=1><button>Go</button>"
        f"</td></form></tr><tr><form method=post action=/two><td><input name=a value=2>{GO}</td>"
        "</form></tr></table>",
        form=2,
    ),
    "control moved out of its table": page(
        "<table><form method=post><tr><td><input name=a value=1></td></tr><input name=b value=2>"
        f"<tr><td>{GO}</td></tr></form></table>"
    ),
    "form closed by its parent": page(
        f"<div><form method=post><input name=a value=1></div><input name=b value=2>{GO}</form>"
    ),
    "form ended inside a child": page(
        f"<form method=post><div><input name=a value=1></form><input name=b value=2>{GO}</div>"
        "<input name=c value=3>"
    ),
    "form never ended": page(f"<p><form method=post><input name=a value=1><p>{GO}<input name=b>"),
    "nested form tags": page(
        "<form method=post action=/outer><input name=a value=1><form action=/inner>"
        f"<input name=b value=2>{GO}</form><input name=c value=3></form>"
    ),
    "form inside a form": page(
        "<form method=post action=/outer><div><input name=a value=1></form>"
        f"<form method=post action=/inner><input name=b value=2></form>{GO}</div>",
        button="Go",
    ),
    "row's form inside a form": page(
        "<form method=post action=/outer><table><tr><td></form></td></tr>"
        f"<form method=post action=/inner><tr><td><input name=a value=1>{GO}</td></tr></form>"
        "</table>",
        button="Go",
    ),
    "misnested form with tags in its text": page(
        "<script>'</form>'</script><table><form method=post><tr><td><!-- </form> -->"
        "<textarea name=t></form><input name=x></textarea><input name=a value='</form>'>"
        "<template><form></form><input name=y></template>"
        f"<input name=b>{GO}</td></tr></form></table>"
    ),
    "template": post("<template><input name=a value=1></template><input name=b value=2>"),
    "datalist": post(
        "<input name=a list=l value=x><datalist id=l><option value=y>"
        "<select name=b><option>z</select><input name=c value=1></datalist>"
    ),
    "noscript": post("<noscript><input type=hidden name=plain value=1></noscript>"),
    "what is no control": post(
        "<output name=o>1</output><object name=p></object><fieldset name=f></fieldset>"
        "<input value=nameless><input name='' value=x><input type=reset name=r value=r>"
        "<input type=button name=b value=b><button type=button name=c>c</button>"
    ),
    "controls that are not displayed": post(
        "<input name=a value=1 hidden><div style='display:none'><input name=b value=2></div>"
        "<details><input name=c value=3></details><dialog><input name=d value=4></dialog>"
    ),
}

TARGETS = {
    "no action": page(f"<form method=POST><input name=a value=1>{GO}</form>"),
    "relative action": page(f"<form method=post action=' ../up/./x?y=1#z '>{GO}</form>"),
    "action is a query": page(f"<form method=post action='?do=save&amp;n=1'>{GO}</form>"),
    "action is a fragment": page(f"<form method=post action='#top'>{GO}</form>"),
    "action with spaces and accents": page(f"<form method=post action='/é b?q=é b'>{GO}</form>"),
    "action in an old charset": page(
        f"<form method=post action='/é?q=é'>{GO}</form>",
        codec="cp1252",
        content_type="text/html; charset=windows-1252",
    ),
    "base": page(f"<base href=/other/place/><form method=post action=save>{GO}</form>"),
    "base and no action": page(f"<base href=/other/><form method=post action=''>{GO}</form>"),
    "base and a fragment": page(f"<base href=/other/><form method=post action=#>{GO}</form>"),
    "get replaces the action's query": page(
        f"<form action='/find?old=1#x'><input name=q><input type=hidden name=p value=2>{GO}</form>",
        fill("q", "a b&c=d+é*~'()!"),
        values={"q": "a b&c=d+é*~'()!"},
    ),
    "get with no entries": page(f"<form action='/find?old=1'>{GO}</form>", button="Go"),
    "get ignores enctype": page(
        f"<form {MULTIPART}><textarea name=t>a\nb</textarea><input type=file name=f>{GO}</form>",
        button="Go",
    ),
    "unknown method": page(
        f"<form method=put action=/sent><input name=a value=1>{GO}</form>", button="Go"
    ),
    "unknown enctype": post("<input name=a value=1>", attributes="enctype=application/json"),
    "formaction": post(
        "<input name=a value=1><button id=b formaction='else?x=1'>Else</button>",
        enter("#b"),
        button="Else",
    ),
    "empty formaction": post("<button id=b formaction=''>Here</button>", enter("#b")),
    "formmethod get": post(
        "<input name=a value=1><button id=b formmethod=GET>B</button>", enter("#b")
    ),
    "formmethod post": page(
        "<form action='/sent?x=1'><input name=a value=1><button id=go formmethod=post>Go</button>",
        button="Go",
    ),
    "formenctype": post(
        "<input name=a value=1><input type=submit id=b formenctype=MULTIPART/form-data>",
        enter("#b"),
    ),
}

BUTTONS = {
    "pressed button in its place": post(
        "<input type=submit name=do value=One><input name=a value=1>"
        "<input type=submit name=do value=Two id=b><input name=z value=2>",
        enter("#b"),
        button="Two",
    ),
    "button with no value": post("<button name=b id=b>Words</button>", enter("#b")),
    "submit with no value": post("<input type=submit name=b id=b>", enter("#b")),
    "button of an unknown type": post(
        "<button type=odd name=b value=1 id=b>B</button>", enter("#b")
    ),
    "image": post("<input type=image name=map alt=Map id=b>", enter("#b"), button="Map"),
    "image with a value": post("<input type=image name=do value=save id=b>", enter("#b")),
    "image with no name": post("<input type=image id=b><input type=image name=no>", enter("#b")),
    "enter presses the first button": post(
        "<input name=a value=1><button type=button>No</button>"
        "<button name=first value=1>A</button>",
        enter("[name=a]"),
    ),
    "enter presses a button before the form": page(
        "<button form=f name=early value=1>A</button>"
        f"<form id=f method=post><input name=a value=1>{GO}</form>",
        enter("[name=a]"),
    ),
    "enter with no button": page("<form method=post><input name=a value=1></form>", enter("input")),
}

DISABLED = {
    "disabled and read-only": post(
        "<input name=a value=1 disabled><input name=b value=2 readonly>"
        "<textarea name=c disabled>3</textarea><select name=d disabled><option>4</select>"
        "<input type=checkbox name=e checked disabled=false><input type=hidden name=f disabled>"
    ),
    "disabled fieldset": post(
        "<fieldset disabled><legend><input name=a value=1></legend><legend><input name=b></legend>"
        "<input name=c><fieldset><legend><input name=d></legend></fieldset></fieldset>"
        "<fieldset disabled><div><legend><input name=e></legend></div></fieldset>"
    ),
    "disabled options": post(
        "<select name=a><option disabled>1<option>2</select>"
        "<select name=b><option disabled selected>1<option>2</select>"
        "<select name=c multiple><option disabled selected>1<option selected>2</select>"
        "<select name=d><option disabled>1</select>"
    ),
    "disabled optgroup": post(
        "<select name=a><optgroup disabled><option>1</optgroup><option>2</select>"
        "<select name=b><optgroup disabled><option selected>1</optgroup><option>2</select>"
    ),
}

CHOICES = {
    "checkboxes as they stand": post(
        "<input type=checkbox name=a checked><input type=CHECKBOX name=b value='' checked>"
        "<input type=checkbox name=c><input type=checkbox name=d value='x\ny' checked=no>"
    ),
    "checkboxes changed": post(
        "<input type=hidden name=a value=0><input type=checkbox name=a value=1 checked>"
        "<input type=checkbox name=b>",
        click("[type=checkbox][name=a]"),
        click("[name=b]"),
        values={"a": False, "b": True},
    ),
    "checkboxes with one name": post(
        "".join(
            f"<input type=checkbox name=t[] value={n} {'checked' * (n == 2)}>" for n in (1, 2, 3)
        ),
        *(click(f"[value='{n}']") for n in (3, 2, 1)),
        values={"t[]": [3, 1]},
    ),
    "radios as they stand": post(
        "<input type=radio name=a value=1 checked><input type=radio name=a value=2 checked>"
        "<input type=radio name=b><input type=radio name=c checked>"
        "<input type=radio name=C checked>"
        "<input type=radio name=d checked><input type=radio name=d checked disabled>"
    ),
    "radio changed": post(
        "<input type=radio name=a value=1 checked><label>"
        "<input type=radio name=a value=2>Two</label>",
        click("label"),
        values={"a": "Two"},
    ),
    "selects as they stand": post(
        "<select name=a><option>1<option>2</select><select name=b></select>"
        "<select name=c><option selected>1<option selected>2</select>"
        "<select name=d multiple><option>1</select><select name=e size=3><option>1</select>"
        "<select name=f size=1><option>1</select><select name=g size=2px><option>1</select>"
        "<select name=h size=0><option>1</select><select name=i multiple size=1><option>1</select>"
    ),
    "options' values": post(
        "<select name=a multiple>"
        "<option selected>  two \n words&nbsp; <option selected value=' x '>y"
        "<option selected label=L>text<option selected value>z<option selected>a<!-- b -->c"
        "<option selected>d<script>e</script><option selected><b>f</b> g</select>"
    ),
    "selects changed": post(
        "<select name=a><option>1<optgroup label=G><option value=2>Two</select>"
        "<select name=b multiple><option>x<option selected>y<option>z</select>",
        select("a", "2"),
        select("b", "z", "x"),
        values={"a": "Two", "b": ["z", "x"]},
    ),
}

TEXTS = {
    "textareas' newlines": post(
        "<textarea name=a>\n\none\r\ntwo\rthree\n</textarea>"
        "<textarea name=b>&#13;x&#13;&#10;</textarea>"
        "<textarea name=c> &lt;b&gt; <i> \t</textarea><textarea name=d></textarea>"
    ),
    "textarea typed": typed("<textarea name=a>old</textarea>", {"a": "\none\ntwo\r\n\tthree "}),
    "newlines in inputs and names": post(
        "<input name=a value=' 1\n2&#13;3 '><input type=hidden name=b value='1\n2&#13;3'>"
        "<input name='c\nd'><input type=search name=e value='1\n2'>"
        "<input type=odd name=f value='\n'>"
    ),
    "entities and odd characters": post(
        "<input name=a value='&amp;&copy &copy=1 &#128;&#0;\0&nbsp;%41+'>"
        "<input name=b value=1 value=2>"
        "<input name=isindex value=x>"
    ),
    "urls and emails": post(
        "<input type=url name=a value=' http://x/\n '><input type=email name=b value=' a@b '>"
        "<input type=email multiple name=c value=' a@b , c@d '><input type=tel name=d value=' 1 '>"
    ),
    "urls and emails typed": typed(
        "<input type=url name=a><input type=email name=b><input name=c>",
        {"a": " http://x/ ", "b": " a@b.example ", "c": " c "},
    ),
    "numbers and dates": post(
        "<input type=number name=a value=1.50><input type=number name=b value=1e3>"
        "<input type=date name=c value=2024-02-29><input type=time name=d value=07:08:00>"
        "<input type=month name=e value=2024-02><input type=week name=f value=2024-W09>"
    ),
    "local times": post(
        "".join(
            f"<input type=datetime-local name=t value='2024-05-06{time}'>"
            for time in (
                "T07:08",
                " 07:08",
                "T07:08:00",
                " 07:08:09",
                "T07:08:09.500",
                "T07:08:00.0",
            )
        )
    ),
    "ranges": post(
        "".join(
            f"<input type=range name=r {attributes}>"
            for attributes in (
                *("", "min=1 max=4", "min=0 max=1 step=0.1", "max=5 step=any", "min=9 max=1"),
                *("value=7", "value=200", "value=-3", "value=x", "min=0 step=5 value=8"),
                *("step=5 value=8", "min=0 max=10 step=4 value=10", "step=0", "value=7.0"),
            )
        )
    ),
    "colours": post(
        "<input type=color name=a><input type=color name=b value=#AABBCC>"
        "<input type=color name=c value=#abc><input type=color name=d value=#12>"
    ),
    "dirname": post(
        "<input name=a dirname=a.dir><textarea name=b dirname=b.dir dir=rtl></textarea>"
        "<div dir=rtl><input name=c dirname=c.dir><input name=d dirname=d.dir dir=ltr></div>"
        "<input name=e dirname=e.dir dir=auto value='1 שלום'><input name=f dirname=f.dir dir=auto>"
        "<input type=checkbox name=g dirname=g.dir checked><input type=number name=h dirname=h.dir>"
        "<input type=hidden name=i dirname=i.dir><input type=email name=j dirname=j.dir>"
    ),
    "_charset_": post("<input type=hidden name=_CHARSET_ value=x><input name=_charset_ value=y>"),
    "plain text": typed(
        "<input name='a=b' value='c&d é'><textarea name=t></textarea><input type=file name=f>",
        {"t": "one\ntwo"},
        attributes="enctype=text/plain",
    ),
}

CHARSETS = {
    "windows-1252": in_charset("windows-1252", "cp1252"),
    "latin-1": in_charset("ISO-8859-1", "latin-1"),
    "latin-9": in_charset("iso-8859-15", "iso8859-15"),
    "windows-1251": in_charset("windows-1251", "cp1251"),
    "KOI8-R": in_charset("koi8-r", "koi8-r"),
    "Shift_JIS": in_charset("Shift_JIS", "cp932"),
    "EUC-JP": in_charset("euc-jp", "euc-jp", text=COMMON_CJK),
    "EUC-KR": in_charset("euc-kr", "cp949"),
    "GBK": in_charset("gb2312", "gbk", text=COMMON_CJK),
    "Big5": in_charset("big5", "cp950", text=COMMON_CJK),
    "UTF-16": in_charset(None, "utf-16"),
    "byte order mark before the header": in_charset("koi8-r", "utf-8-sig"),
    "header before meta": in_charset("koi8-r", "koi8-r", head="<meta charset=utf-8>"),
    "meta": in_charset(None, "koi8-r", head="<!-- <meta charset=big5> --><meta charset='koi8-r'>"),
    "late http-equiv": in_charset(
        None,
        "cp1251",
        head=f"<style>{' ' * 9000}</style>"
        '<meta content="text/html; charset=windows-1251" http-equiv=Content-Type>',
    ),
    "meta says UTF-16": in_charset(None, "utf-8", head="<meta charset=utf-16>"),
    "XML declaration": page(
        f'<?xml version="1.0" encoding="koi8-r"?><form method=post><input name=a value=Ж>{GO}',
        fill("a", MIXED),
        values={"a": MIXED},
        codec="koi8-r",
        content_type="text/html",
    ),
    "undeclared ASCII": typed("<input name=a>", {"a": MIXED}, content_type="text/html"),
    "undeclared latin-1": typed(
        "<p>Le café de la façade est fermé en été<input name=a value='déjà vu'><input name=b>",
        {"b": MIXED},
        codec="latin-1",
        content_type="text/html",
    ),
    "undeclared UTF-8": typed(
        f"<input name=a value='{MIXED}'><input name=b>", {"b": "x"}, content_type="text/html"
    ),
    "every byte of latin-1": page(
        b"<form method=post><input name=a value='%b'>%b" % (bytes(range(128, 256)), GO.encode()),
        content_type="text/html; charset=latin1",
    ),
    "accept-charset": in_charset("utf-8", "utf-8", "accept-charset='odd ISO-8859-1 utf-8'"),
    "accept-charset with commas": in_charset("koi8-r", "koi8-r", "accept-charset=utf-8,koi8-r"),
    "unknown accept-charset": in_charset("koi8-r", "koi8-r", "accept-charset=UNKNOWN"),
    "multipart in an old charset": in_charset("Shift_JIS", "cp932", MULTIPART),
    "plain text in an old charset": in_charset("koi8-r", "koi8-r", "enctype=text/plain"),
}

FILES = {
    "multipart with odd names": post(
        "<input name='a\"b' value='\"'><input name='c\nd'><input name='é\\ %22;' value=é>"
        "<textarea name=t>1\n2</textarea><input type=file name=none value=x>",
        attributes=MULTIPART,
    ),
    "multipart with no entries": post("", attributes=MULTIPART),
    "text file": post(
        "<input type=file name=f><input name=a value=1>",
        upload("f", ('a "é".txt', "text/plain", "one\ntwo é\r".encode())),
        values={"f": {"filename": 'a "é".txt', "text": "one\ntwo é\r"}},
        attributes=MULTIPART,
    ),
    "several files": post(
        "<input type=file name=f[] multiple>",
        upload(
            "f[]", ("a.png", "image/png", b"\x00\xff\n"), ("b", "application/octet-stream", b"")
        ),
        values={"f[]": [{"filename": "a.png", "base64": "AP8K"}, {"filename": "b", "text": ""}]},
        attributes=MULTIPART,
    ),
    "filename that the charset lacks": post(
        "<input type=file name=f>",
        upload("f", ("é日.txt", "text/plain", b"x")),
        values={"f": {"filename": "é日.txt", "text": "x"}},
        attributes=f"{MULTIPART} accept-charset=latin1",
    ),
    "empty file in a plain form": post("<input type=file name=f>"),
}

STANDARD = OWNERS | TARGETS | BUTTONS | DISABLED | CHOICES | TEXTS | CHARSETS | FILES

# Chromium runs these pages' scripts.
POSTBACK = """<script>function __doPostBack(target, argument) {
    const form = document.forms[0];
    form.__EVENTTARGET.value = target;
    form.__EVENTARGUMENT.value = argument;
    form.submit();
}</script><input type=hidden name=__EVENTTARGET><input type=hidden name=__EVENTARGUMENT>
<input type=hidden name=__VIEWSTATE value="/wEP+w=="><input name=ctl00$Name>"""
SCRIPTED = {
    "postback link": post(
        f"""{POSTBACK}<a href="javascript:__doPostBack('ctl00$Grid','Page$2')">Next</a>""",
        fill("ctl00$Name", "Ann"),
        enter("a"),
        values={"ctl00$Name": "Ann"},
        button="Next",
    ),
    "postback button": post(
        f"""{POSTBACK}<input type=button name=b value=Keep onclick="__doPostBack('b','')">""",
        enter("[name=b]"),
        button="Keep",
    ),
    "link that submits": post(
        "<input name=a value=1><button name=no>No</button>"
        "<a href='javascript:document.f.submit()'>Send</a>",
        enter("a"),
        attributes="name=f",
        button="Send",
    ),
}

ORDER, ORDERS = "/admin/auth/order/1/change/", "/admin/auth/order/"
BOOK, BOOKS = "/flask/admin/book/edit/?id=1", "/flask/admin/book/"
SAVE = enter("[name=_save]")
SAVE_BOOK = enter("[type=submit][value=Save]")
LIBRARIES = {
    "Django admin: untouched": library(ORDER, SAVE, button="Save"),
    "Django admin: each kind of field": library(
        ORDER,
        fill("name", "Caps & “hats”"),
        select("state", "p"),
        click("[name=post][value=a]"),
        fill("placed_1", "09:10:00"),
        click("[name=is_gift]"),
        select("is_checked", "false"),
        fill("extras", '{"b": 2}'),
        click("[name=invoice-clear]"),
        enter("[name=_continue]"),
        values={
            "name": "Caps & “hats”",
            "State": "Paid",
            "Post": "Air",
            "placed_1": "09:10:00",
            "Is gift": False,
            "Is checked": False,
            "Extras": {"b": 2},
            "Clear": True,
        },
        button="Save and continue editing",
    ),
    "Django admin: upload, and inline rows changed": library(
        ORDER,
        upload("invoice", ("new.pdf", "application/pdf", b"%PDF")),
        click("[name=line_set-0-DELETE]"),
        fill("remark_set-0-name", "Late"),
        SAVE,
        values={
            "invoice": {"filename": "new.pdf", "text": "%PDF"},
            "line_set-0-DELETE": True,
            "remark_set-0-name": "Late",
        },
    ),
    "Django admin: inline rows added": library(
        ORDER,
        *[enter("#line_set-group .add-row a")] * 2,
        enter("#remark_set-group .add-row a"),
        fill("line_set-1-name", "Silk"),
        fill("line_set-2-quantity", "4"),
        fill("remark_set-1-name", "Soon"),
        SAVE,
        values={"line_set-1-name": "Silk", "line_set-2-quantity": 4, "remark_set-1-name": "Soon"},
    ),
    "Django admin: filter_horizontal": library(
        ORDER,
        ["select", "#id_tags_from", "Blue"],
        click("#id_tags_add, #id_tags_add_link"),
        SAVE,
        values={"tags": ["Red", "Blue"]},
    ),
    "Django admin: autocomplete": library(
        ORDER,
        click(".field-customer .select2-selection"),
        click(".select2-results__option:text('Bolt')"),
        SAVE,
        values={"Customer": 2},
    ),
    "Django admin: add": library(
        f"{ORDERS}add/?_changelist_filters=q%3Dx",
        fill("name", "New"),
        enter("[name=_addanother]"),
        values={"name": "New"},
        button="_addanother",
    ),
    "Django admin: action": library(
        ORDERS,
        select("action", "delete_selected"),
        click("[name=_selected_action][value='2']"),
        enter("[name=index]"),
        values={"action": "Delete selected orders", "_selected_action": [2]},
    ),
    "Django admin: action across pages": library(
        "/admin/auth/customer/",
        select("action", "delete_selected"),
        click("#action-toggle"),
        enter(".question a"),
        enter("[name=index]"),
        values={"action": "delete_selected", "_selected_action": [1, 2], "select_across": True},
    ),
    "Django admin: list_editable": library(
        ORDERS, select("form-1-state", "p"), SAVE, values={"form-1-state": "Paid"}, button="Save"
    ),
    "Django admin: search": library(
        f"{ORDERS}?state__exact=o", fill("q", "café"), enter("[name=q]"), values={"q": "café"}
    ),
    "Django admin: delete": library(f"{ORDERS}1/delete/", enter("#content [type=submit]")),
    "Django admin: user": library(
        "/admin/auth/user/1/change/", fill("first_name", "Ann"), SAVE, values={"First name": "Ann"}
    ),
    "REST framework: create": library(
        "/api/orders/",
        fill("name", "Socks"),
        select("customer", "2"),
        select("tags", "1", "3"),
        enter("#post-object-form button"),
        values={"Name": "Socks", "Customer": "Bolt", "Tags": ["Red", "Blue"]},
        button="POST",
    ),
    "OAuth toolkit: consent": library(
        "/o/authorize/?client_id=till&response_type=code&state=a+b",
        enter("[name=allow]"),
        button="Authorize",
    ),
    "OAuth toolkit: application": library(
        "/o/applications/1/update/",
        fill("name", "Tills"),
        enter("form [type=submit]"),
        values={"name": "Tills"},
    ),
    "Flask-WTF: untouched": library("/flask/survey", enter("[name=name]")),
    "Flask-WTF: filled in": library(
        "/flask/survey",
        fill("born", "2001-02-03"),
        click("[name=size][value=l]"),
        select("days", "Mon", "Wed"),
        click("[name=agrees]"),
        fill("phones-1", "123"),
        fill("homes-0-city", "Köln"),
        enter("[name=draft]"),
        values={
            "Born": "2001-02-03",
            "Size": "Large",
            "Days": ["Mon", "Wed"],
            "Agrees": False,
            "phones-1": 123,
            "City": "Köln",
        },
        button="Keep as a draft",
    ),
    "Flask-Admin: edit": library(
        BOOK,
        fill("title", "Persuasion"),
        select("cover", "hard"),
        click("[name=del-chapters-0]"),
        enter("[name=_continue_editing]"),
        values={"Title": "Persuasion", "Cover": "hard", "del-chapters-0": True},
        button="Save and Continue Editing",
    ),
    "Flask-Admin: inline row added": library(
        BOOK,
        enter("#chapters-button"),
        fill("chapters-1-heading", "Two"),
        SAVE_BOOK,
        values={"chapters-1-heading": "Two"},
    ),
    "Flask-Admin: first inline row": library(
        f"{BOOKS}new/",
        enter("#chapters-button"),
        fill("chapters-0-heading", "One"),
        SAVE_BOOK,
        values={"chapters-0-heading": "One"},
    ),
    "Flask-Admin: ajax reference": library(
        BOOK,
        click("#s2id_author .select2-choice"),
        ["type", "#select2-drop input", "B"],
        click(".select2-result-label:has-text('Balzac')"),
        SAVE_BOOK,
        values={"Author": 2},
    ),
    "Flask-Admin: delete": library(BOOKS, enter("td form button"), button="Delete record"),
    "Flask-Admin: search": library(
        BOOKS, fill("search", "Em ma"), enter("[name=search]"), values={"search": "Em ma"}
    ),
}
