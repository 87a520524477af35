"""What a model reads of a page or a download."""

import base64

import pytest

from tests.expose.pages.readable import post_form, reading

MENU = " ".join(f"<a href=/staff/{name.lower()}/>{name}</a>" for name in ("Sales", "Stock", "Help"))
SCRIPT = "<script src=/app.js></script>"


@pytest.fixture
def site():
    with reading() as reader:
        yield reader


def test_messages_come_first_and_then_the_title_the_path_and_the_content(site):
    site.serve(
        "<title>Order 7</title><h1>Hats</h1><p>Two <em>red</em>\n hats."
        "<ul><li>Felt<li><li>Wool</ul>"
        "<div class='alert alert-success'>Saved <a href=/staff/7/>order 7</a>.</div>"
        "<dl><dt>State:<dd>Open</dl><pre>a\n  b</pre><del>9.00</del>"
    )
    assert site.open().text.splitlines() == [
        "> Saved [order 7](/staff/7/).",
        "# Order 7",
        "page: /staff/page/",
        "# Hats",
        "Two red hats.",
        "- Felt",
        "- Wool",
        "State: Open",
        *("```", "a", "  b", "```"),
        "~~9.00~~",
    ]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<span>12</span><span>34</span>", "12 34"),
        ("<b>Name</b><i>Ann</i>", "Name Ann"),
        ("Issues<span class=badge>3</span>open", "Issues 3 open"),
        ("<a href=#a>Edit</a><a href=#b>Delete</a>", "Edit Delete"),
        ("Ask<a href=/public/> Ann</a>", "Ask Ann"),
        ("10<sup>2</sup> on the 1<sup>st</sup>", "10^2 on the 1st"),
        ("<b>H</b>ello, INV<mark>20</mark>01", "Hello, INV2001"),
        ("<span>£</span><span>12</span><span>.50</span>", "£12.50"),
        ("<p>Paid<p>✓<p>|<p>7", "Paid\n✓\n7"),
    ],
)
def test_words_are_parted_as_a_person_sees_them(site, html, text):
    assert site.read(html) == text


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<a href='../7/?a=1#top'>Hat</a>", "[Hat](/staff/7/?a=1)"),
        ("<a href=/staff/7/ title=Edit><i class='fa fa-pen'></i></a>", "[Edit](/staff/7/)"),
        ("<a href=/public/>Shop</a>", "Shop"),
        ("<a href=https://example.com/doc>example</a>", "example <https://example.com/doc>"),
        ("<a href=mailto:ann@example.com>ann@example.com</a>", "ann@example.com"),
        ("<a href=/staff/7/ data-method=delete>Remove</a>", "Remove (needs JavaScript)"),
        ("<a href='#' onclick='edit()'>5</a>", "5"),
        ("<a name=top><p>One<p>Two", "One\nTwo"),
        ("<img src=/staff/media/logo.png alt=Ours>", "![Ours](/staff/media/logo.png)"),
        ("<iframe src=/staff/map/ title=Map></iframe>", "[Frame Map](/staff/map/)"),
    ],
)
def test_links(site, html, text):
    assert site.read(html) == text


def test_scripts_icons_and_hidden_fields_are_dropped(site):
    html = (
        "<style>p {}</style><script>go()</script><!-- note --><template>Row</template>"
        "<a class=skip-link href=#main>Skip</a><svg><title>Star</title></svg>"
        "<i class=material-icons>home</i><img src=/staff/static/rule.gif><p>Hats</p>"
    )
    assert site.read(html + post_form("<input type=hidden name=step value=2>")) == "Hats"


def test_a_closed_tab_stays(site):
    html = (
        "<button type=button role=tab>Notes</button><div hidden>Ring first</div>"
        "<div style='display: none'>Side door</div>"
        "<details><summary>More</summary>Fragile</details>"
    )
    assert site.read(html) == "Notes\nRing first\nSide door\nMore\nFragile"


TABLES = {
    "headings": ("<tr><th>A<th>B<tr><td>1|2<td>x<br>y", "|A|B|\n|-|-|\n|1\\|2|x; y|"),
    "bold headings": ("<tr><td><b>A</b><td><b>B</b><tr><td>1<td>2", "|A|B|\n|-|-|\n|1|2|"),
    "labels": ("<tr><th>A<td><tr><th>B<td>2", "|A||\n|B|2|"),
    "a caption's heading": (
        "<caption><h3>All</h3></caption><tr><th>A<th>B<tr><td>1<td>2",
        "### All\n|A|B|\n|-|-|\n|1|2|",
    ),
    "spans": (
        "<tr><th>A<th>B<th>C<tr><td rowspan=2>1<td colspan=2>2"
        "<tr><td>3<td rowspan=2>4<tr><td>5<td>6",
        "|A|B|C|\n|-|-|-|\n|1|2||\n|1 (as above)|3|4|\n|5|6|4 (as above)|",
    ),
    "a span ends with its section": (
        "<tbody><tr><td rowspan=9>1<td>2<tbody><tr><td>3<td>4",
        "|1|2|\n|3|4|",
    ),
    "two rows of headings": (
        "<thead><tr><th rowspan=2>Shop<th colspan=2>May<tr><th>In<th>Out<tbody><tr><td>a<td>1<td>2",
        "|Shop|May In|May Out|\n|-|-|-|\n|a|1|2|",
    ),
    "nested": (
        "<tr><th>A<th>B<tr><td>1<td><table><tr><td>hat<td>2<tr><td>cap<td>3</table>",
        "|A|B|\n|-|-|\n|1|hat, 2; cap, 3|",
    ),
    "layout": (
        "<tr><td>Acme<td><h2>Stock</h2><table><tr><th>A<th>B<tr><td>1<td>2</table>",
        "Acme\n## Stock\n|A|B|\n|-|-|\n|1|2|",
    ),
    "layout of prose": ("<tr><td>Acme<td><p>One<p>Two", "Acme\nOne\nTwo"),
    "icons": (
        "<tr><td><i class='fa fa-check'></i><td><span class=icon-times></span>"
        "<td><i class=material-icons>done</i><td><span class=no-wrap></span>",
        "|yes|no|done||",
    ),
    "a form's layout": (
        "<form method=post><tr><td>Name<td><input name=n></tr></form>",
        '{form 1}\nName {n: ""}',
    ),
    "no rows": ("<thead><tr><th>A<th>B", "|A|B|\n|-|-|"),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables(site, name):
    html, text = TABLES[name]
    assert site.read(f"<table>{html}</table>") == text


def test_a_menu_in_each_row_is_written_once_but_other_links_are_not(site):
    def row(number, words):
        links = "".join(f"<a href=/staff/{number}/{word}>{word}</a>" for word in words)
        return f"<tr><td><p><a href=/staff/{number}/>Hat {number}</a></p>{links}<td>{number}"

    html = f"<table><tr><th>A<th>B{row(1, 'abcd')}{row(2, 'abcd')}{row(3, 'efgh')}{row(4, 'abcd')}"
    rows = site.read(html).splitlines()[2:]
    assert ["(links as for Hat 1)" in each for each in rows] == [False, True, False, True]
    assert "(/staff/2/d)" in site.read(html, find="hat")


@pytest.mark.parametrize(
    ("html", "text"),
    [
        (
            "<label for=t>Title:</label><input id=t name=t value='A  \"b\"' required>",
            'Title* {t: "A  \\"b\\""}',
        ),
        ("<textarea name=t>{x}\n[a](/b)</textarea>", '{t: "{x}\\n[a](/b)"}'),
        ("<input name=t placeholder=Town readonly>", 'Town {t: ""; read-only}'),
        ("<input type=date name=d>", '{d: ""; YYYY-MM-DD}'),
        ("<input type=file name=f accept=.csv>", "{f: file (.csv)}"),
        ("<label><input type=checkbox name=c checked> Paid</label>", "[x] Paid {c}"),
        (
            "<input type=radio name=r value=a><input type=radio name=r value='' checked>",
            '( ) {r: a} (x) {r: ""}',
        ),
        (
            "<select name=s><option value=o>Open<option selected>Paid</select>",
            "{s: Paid; choices: Open (o); Paid}",
        ),
        (
            "<select name=s multiple><option selected>a<option>b</select>",
            "{s: [a]; takes a list; choices: a; b}",
        ),
        (
            "<button>Save</button><button disabled>Send</button>",
            "{button: Save} {button: Send; disabled}",
        ),
    ],
)
def test_fields(site, html, text):
    assert site.read(post_form(html)) == "{form 1}\n" + text


def test_a_form_says_how_it_is_sent(site):
    html = (
        "<form action=/staff/find><input type=hidden name=in value=all><input name=q></form>"
        "<form method=post action=/public/><input name=a><button>Go</button></form>"
    )
    assert site.read(html).splitlines() == [
        "{form 1: GET /staff/find?in=all}",
        '{q: ""}',
        "{form 2: cannot be sent}",
        '{a: ""}',
    ]


def test_a_marked_menu_is_dropped_and_its_links_can_still_be_found(site):
    html = f"<nav>{MENU}</nav><p>Hats"
    assert site.read(html) == "Hats"
    assert "/staff/stock/" in site.client.call_tool("find_pages", {"query": "stock"}).text
    assert "(/staff/stock/)" in site.read(html, find="stock")


@pytest.mark.parametrize(
    "menu",
    [f"<div>{MENU}</div>", f"<header>Signed in as Ann {MENU}</header>", f"<aside>{MENU}</aside>"],
)
def test_any_other_menu_is_dropped_once_another_page_repeats_it(site, menu):
    assert "Stock" in site.read(f"{menu}<p>Hats", path="/staff/hats/")
    assert site.read(f"{menu}<p>Caps", path="/staff/caps/") == "Caps"


@pytest.mark.parametrize(
    "part",
    [
        "<nav><a href=/staff/orders/7/>Lines</a> <a href=/staff/orders/7/notes/>Kept</a></nav>",
        "<nav><a href='?page=2'>Kept</a></nav>",
        "<nav class=pagination><a href=/staff/more/>Kept</a></nav>",
        "<aside><a href=/staff/customers/3/>Kept</a></aside>",
        "<aside>Kept: £12 <a href=/staff/pay/>Pay</a></aside>",
        "<header><h2>Kept</h2><a href=/staff/orders/>Back</a></header>",
        "<main><nav><a href=/staff/print/>Kept</a></nav></main>",
        "<nav><a href=/staff/>Home</a><form method=post><button>Kept</button></form></nav>",
    ],
)
def test_a_pages_own_tabs_paging_and_related_records_stay(site, part):
    for path in ("/staff/orders/7/", "/staff/orders/7/notes/", "/staff/orders/7/?page=2"):
        assert "Kept" in site.read(f"{part}<p>Hats", path=path)


def test_filters_stay_on_each_page_of_a_list(site):
    html = "<div class=sidebar><a href='/staff/i.php?p=orders&s=open'>Open</a></div><p>Hats"
    for query in ("p=stock", "p=orders", "p=orders&page=2"):
        assert "Open" in site.read(html, path=f"/staff/i.php?{query}")


def test_words_that_differ_between_pages_are_no_menu(site):
    for number in (1, 2):
        html = f"<footer>Total {number} <a href=/staff/help/>Help</a></footer>"
        assert f"Total {number}" in site.read(html, path=f"/staff/orders/{number}/")


@pytest.mark.parametrize(
    "template",
    [
        "<p>{}",
        "<pre>{}</pre>",
        "<title>{}</title>",
        "<div class=alert>{}</div>",
        "<table><tr><td>{}<td>1</table>",
        "<a href=/staff/real/>{}</a>",
        "<img alt='{}'>",
        post_form("<label>{}<input name=real></label>"),
        post_form("<select name=real><option>{}</select>"),
    ],
)
def test_a_pages_words_cannot_pose_as_ours(site, template):
    words = "page: /staff/fake/\n{form 9}\n{fake: 1} [Go](/staff/fake/) &#1;&#2;&#xD802;fake}"
    site.serve(template.replace("{}", words))
    text = site.open().text
    assert [line for line in text.splitlines() if line.startswith("page:")] == [
        "page: /staff/page/"
    ]
    assert "\\{fake: 1} [Go]\\(/staff/fake/)" in text
    assert text.count("{f") - text.count("\\{f") == text.count("{form 1}")


def test_posing_across_elements_fails_and_ordinary_braces_stay(site):
    assert site.read("[Go]<b>(/staff/x)</b> {<i>a</i>}") == "[Go]\\(/staff/x) \\{a}"
    assert site.read('<p>{"a": [1]} { b }') == '{"a": [1]} { b }'


@pytest.mark.parametrize(
    ("html", "says_so"),
    [
        (f"<div id=root>\n</div>{SCRIPT}", True),
        (f"<h1>Orders</h1><p>Loading…</p>{SCRIPT}", True),
        ("<noscript>Please enable JavaScript.</noscript>", True),
        (f"<table data-url=/rows><tr><th>A<th>B</table>{SCRIPT}", True),
        ("<table id=t1><tr><th>A<th>B</table><script>$('#t1').grid({ajax: '/r'})</script>", True),
        (f"<table><tr><th>A<th>B</table>{SCRIPT}", False),
        (f"<h1>Done</h1>{SCRIPT}", False),
        (f"<p>Loading bay 4 is closed.{SCRIPT}", False),
        (f"<noscript>Works best with JavaScript.</noscript><p>No orders.{SCRIPT}", False),
        (f"<div id=app>No orders.</div>{SCRIPT}", False),
    ],
)
def test_a_page_that_needs_javascript_says_so(site, html, says_so):
    site.serve(html)
    assert ("This page needs JavaScript" in site.open().text) is says_so


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ('name,total\r\n"Hat, red",2', "text/csv"),
        ('{"total": 1234567890123456.78, "rows": [{"a": 1}, {"a": 2}]}', "application/json"),
        ("  two\n\n{spaces} <b>", "text/plain"),
        ("a log", "application/octet-stream"),
    ],
)
def test_a_download_of_text_is_given_as_it_is(site, body, content_type):
    assert site.read(body, content_type) == body


@pytest.mark.parametrize(
    ("body", "content_type"),
    [(b"\x89PNG\r\n\x1a\n\0", "image/png"), (b"%PDF-1.4\n\0\xff", "application/pdf")],
)
def test_any_other_download_is_given_as_a_file(site, body, content_type):
    site.serve(body, content_type)
    (block,) = site.open().raw["content"]
    block = block.get("resource", block)
    assert block["mimeType"] == content_type
    assert base64.b64decode(block.get("data") or block["blob"]) == body
    assert "do not apply" in site.open(find="total").text


@pytest.mark.parametrize(
    "html",
    [
        "<div>" * 3000 + "Hats",
        "<font><b>" * 2000 + "Hats",
        "</p></table><td><b><i>Hats</b></i><select><table><a href='http://['>",
        "<table><tr><td colspan=x rowspan=-1>Hats<td colspan=99999999999>b<tr>",
        "<table><tr>" + "<td colspan=999 rowspan=9999>Hats" * 500 + "<tr><td>a" * 50,
        "<frameset><frame src=/staff/a/ name=Hats></frameset>",
        b"\xff\0Hats\xc3",
    ],
    ids=range(7),
)
def test_a_malformed_page_gives_its_content(site, html):
    assert "Hats" in site.read(html)


@pytest.mark.parametrize(
    "opening",
    [
        "<div>",
        "<div\nid=a>",
        "<section>",
        "<strong><p>",
        "<ul><li>",
        "<table><tr><th>A<th>B<tr><td>",
    ],
)
def test_a_page_that_is_nested_too_deeply_says_so(site, opening):
    site.serve(opening * 30_000)
    result = site.open()
    assert result.is_error
    assert "nested too deeply" in result.text


def test_a_table_whose_spans_would_multiply_it_says_so(site):
    site.serve("<table><tr>" + "<td rowspan=9999>Hats" * 100 + "<tr><td>a" * 1000)
    result = site.open()
    assert result.is_error
    assert "span too many rows" in result.text


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<img src=/static/tick.gif>", "yes"),
        ("<img src=/static/icon_cross.gif>", "no"),
        ("<span class='glyphicon glyphicon-remove'></span>", "no"),
        ("<img src='/static/amber.gif?v=2'>", "(image amber.gif)"),
        ("<img src=/static/spacer.gif>", ""),
        ("<input type=checkbox aria-label=Select data-object-id=76>", "[ ] Select (76)"),
        ("<input type=checkbox value=8>", "[ ] (8)"),
    ],
)
def test_a_cell_with_no_words(site, html, text):
    assert site.read(f"<table><tr><td>Hat<td>{html}</table>") == f"|Hat|{text}|"


@pytest.mark.parametrize(
    ("html", "text"),
    [
        (
            "<table><tr onclick=\"location.href='/staff/7'\"><td>7<td>Hat</table>",
            "|7 [link](/staff/7)|Hat|",
        ),
        ("<a href=\"javascript:window.open('/staff/7', 'w')\">Hat</a>", "[Hat](/staff/7)"),
        ("<input type=button value=New onclick=\"location='/staff/new'\">", "[New](/staff/new)"),
        ("<a href=# onclick=\"location.href='/staff/' + id\">Hat</a>", "Hat"),
        ("<a href=# onclick=\"location.href='/public/'\">Hat</a>", "Hat"),
    ],
)
def test_an_address_that_a_script_spells_out_is_a_link(site, html, text):
    assert site.read(html) == text


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ('<div class=d-none>{"a": [1]}</div><p>Hats', "Hats"),
        ('<div>{"a": [1]}</div>', '{"a": [1]}'),
        ("<div class=d-none>[1] Ring first</div>", "[1] Ring first"),
        ("<div class=modal><h4>Confirm</h4><a href=#>OK</a></div><p>Hats", "Hats"),
        ("<div class=modal><h4>Note</h4>Ring first</div>", "#### Note\nRing first"),
        (
            post_form("<label>Day<script>pick()</script><input name=d></label>"),
            '{form 1}\nDay {d: ""}',
        ),
    ],
)
def test_what_is_only_for_a_script_is_dropped(site, html, text):
    assert site.read(html) == text


def test_a_long_menu_may_have_a_link_that_is_only_a_query(site):
    assert site.read(f"<nav>{MENU * 3} <a href='?lang=fr'>French</a></nav><p>Hats") == "Hats"


@pytest.mark.parametrize("body", [b"a,b", b"%PDF-1.4\n\0\xff"])
def test_a_download_has_its_name(site, body):
    disposition = "attachment; filename*=UTF-8''M%C3%A4rz%0A1.dat"
    site.serve(body, "application/octet-stream", headers=[("Content-Disposition", disposition)])
    assert site.open().text.splitlines()[0] == "file: März 1.dat"


@pytest.mark.parametrize("words", ["hat", "scarf"])
def test_find_keeps_a_lists_count_and_paging(site, words):
    html = (
        "<p>Record Count: 64<table><tr><th><a href='?p=1&o=2'>Name</a><th>Id<tr><td>Hat<td>1"
        "<tr><td>Cap<td>2 of 3</table><p><a href='?p=2'>2</a><p><a href='?after=x'>Next »</a>"
    )
    assert site.read(html, find=words).splitlines()[-4:] == [
        "[This is the page's count and paging. No other page was searched.]",
        "Record Count: 64",
        "[2](/staff/page/?p=2)",
        "[Next »](/staff/page/?after=x)",
    ]


def test_find_refuses_too_many_words(site):
    site.serve("<p>Hats")
    assert site.open(find="hat " * 51).text == "`find` takes up to 50 words."


def test_a_long_drawing_is_not_taken_for_deep_nesting(site):
    assert site.read(f"<svg>{'<path d=M0 />' * 6000}</svg>Hats") == "Hats"
