"""Secrets are blanked wherever a page or a download has them, and other words are left alone."""

import json

import pytest

from mcpgreen.expose.pages.parsing.text_search import TextSet
from tests.expose.pages.readable import post_form, reading

SECRET = "zq81-vault-77xk"
# The site repeats this header of ours.
KNOWN = "k9f3known7header"


@pytest.fixture(scope="module")
def site():
    with reading(headers={"X-Site-Key": KNOWN}) as reader:
        yield reader


@pytest.mark.parametrize(
    "html",
    [
        post_form("<input type=password name=a value=@><input name=b>"),
        post_form("<input name=api_key value=@>"),
        post_form("<input name=accounts-0-smtp_password value=@>"),
        post_form("<input name='user[token]' value=@>"),
        post_form("<textarea name=private_key>@</textarea>"),
        post_form("<label>Client secret <input name=f1 value=@></label>"),
        post_form("<table><tr><td>API key<td><input name=f1 value=@></table>"),
        post_form("<input name=s-0-name value=SMTP_PASSWORD><input name=s-0-value value=@>"),
        post_form('<textarea name=config>{"db": {"password": "@"}}</textarea>'),
        post_form("<textarea name=config>host: db\npassword: @\n</textarea>"),
        post_form("<input name=url value=postgres://ann:@@db/shop>").replace("@@", "@&#64;"),
        "<form><input type=hidden name=access_token value=@><input name=q></form>",
        "<input name=api_key value=@ readonly>",
        "<table><tr><th>User<th>Token<tr><td>Ann<td>@</table>",
        "<table><tr><th>User<th><a href='?o=2'>API key</a><tr><td>Ann<td><code>@</code></table>",
        "<table><tr><th>User<th>Token<tr><td>Ann<td>@ (active)</table>",
        "<table><tr><td>User<td>Password<tr><td>Ann<td>@</table>",
        "<table><tr><th>User<th>API key<tr><td>Ann<td><input name=f1 value=@></table>",
        post_form("<table><tr><th>User<th>API key<tr><td>Ann<td><input name=f1 value=@></table>"),
        "<table><tr><th>A<th>B<tr><td>1<td><table><tr><th>User<th>Token<tr><td>Ann<td>@</table>",
        "<table><tr><th>Setting<th>Value<th>By<tr><td>smtp_password<td>@<td>Ann</table>",
        "<table><tr><th>Host<td>db<th>Password<td>@</table>",
        "<table><tr><td>Host:<td>db<td>Password:<td>@</table>",
        "<dl><dt>Secret key<dd><code>@</code> <button>Copy</button></dl>",
        "<label>Api key:</label><div class=readonly>@</div>",
        "<p><b>Password:</b> my @ horse",
        "<p>Your API key: @.",
        "<h3>Access token</h3><pre>@</pre>",
        "<div>Token</div><div>@</div>",
        '<pre>{\n  "api_key": "@"\n}</pre>',
        "<pre>DB_PASSWORD=@</pre>",
        "<table><tr><th>A<th><a href=?o=1>api_key</a><a href=?o=2>down</a><tr><td>1<td>@</table>",
        """<div class=alert>UPDATE t SET "api_key" = 'it''s @'</div>""",
        "<p>UPDATE t SET `api_key`='@'",
        "<pre>INSERT INTO t (a, `api_key`) VALUES (f(1, 2), NULL),\n('), x', '@');</pre>",
        "<a href='/staff/feed?token=@'>Feed</a>",
        "<a href='https://example.com/hook?api_key=@'>Hook</a>",
        "<div class=alert>The new password: @</div>",
        "<title>API key: @</title>",
        f"<pre>-----BEGIN PRIVATE KEY-----\n{'A' * 60}\nzq81\n-----END PRIVATE KEY-----</pre>",
        f"<p>pbkdf2_sha256$600000$zq81${'a' * 40}",
        f"<p>scrypt:32768:8:1$zq81${'a' * 40}",
    ],
)
def test_a_secret_in_a_page_is_blanked(site, html):
    site.serve(html.replace("@", SECRET))
    text = site.open().text
    assert "zq81" not in text
    assert "[hidden]" in text or "[a password hash]" in text


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<p>Token: see below", "Token: see below"),
        ("<p><b>Token:</b> see below", "Token: see below"),
        ("<p>Password: sent by post", "Password: sent by post"),
        ("<p><b>Passwords</b> last a year", "Passwords last a year"),
        ("<p><strong>Salt</strong> is on offer", "Salt is on offer"),
        (
            "<table><tr><td>Salt<td>£1.20<tr><td>Allen key<td>SKU-0042",
            "|Salt|£1.20|\n|Allen key|SKU-0042|",
        ),
        (
            "<table><tr><th>Item<th>Value<tr><td>Gift token<td>25.00",
            "|Item|Value|\n|-|-|\n|Gift token|25.00|",
        ),
        ("<table><tr><th>Food<th>Salt<tr><td>Soup<td>1.2 g", "|Food|Salt|\n|-|-|\n|Soup|1.2 g|"),
        (
            "<table><tr><th>Sort key<th>Token count<tr><td>ab12cd<td>7",
            "|Sort key|Token count|\n|-|-|\n|ab12cd|7|",
        ),
        (
            "<table><tr><td><b>Password</b><td><b>User</b><tr><td>-<td>Ann",
            "|Password|User|\n|-|-|\n|-|Ann|",
        ),
        ("<dl><dt>The Secret Garden<dd>Out of stock</dl>", "The Secret Garden: Out of stock"),
        (
            post_form("<label>Cookies <input name=qty value=2></label>"),
            '{form 1}\nCookies {qty: "2"}',
        ),
        (post_form("<input name=api_key>"), '{form 1}\n{api_key: ""}'),
    ],
)
def test_ordinary_words_are_left_alone(site, html, text):
    assert site.read(html) == text


def test_a_column_of_pins_is_blanked_whatever_they_look_like(site):
    html = "<table><tr><th>User<th>PIN code<tr><td>Ann<td>1234</table>"
    assert site.read(html).endswith("|Ann|[hidden]|")


def test_a_blanked_field_can_still_be_named(site):
    html = "<table><tr><th>Field<th>Value<tr><td>Password<td><input name=pw1 value=horse></table>"
    assert site.read(post_form(html)).endswith("|Password|{pw1: [hidden]}|")


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ("user,password\nann,@\n", "text/csv"),
        ("user,password\rann,@\r", "text/csv"),
        ("Staff, by name\n\nuser;total;api_key\nann;1,50;@\n", "text/csv"),
        ("Report,Staff,\nWho,,Access\nuser,role,password\nann,clerk,@\n", "text/csv"),
        ("\ufeffapi_key;user\n@;ann\n", "text/csv"),
        ("user\ttoken\nann\t@\n", "text/tab-separated-values"),
        ("name,value\nsmtp_password,@\nuser,ann\n", "text/csv"),
        ('[{"user": "ann", "apiKey": "@"}]', "application/json"),
        ('{"user": "ann", "env": [{"name": "DB_PASSWORD", "value": "@"}]}', "application/json"),
        ('{"user": "ann"}\n{"token": "@"}', "application/x-ndjson"),
        ("<a><user>ann</user><password>@</password></a>", "application/xml"),
        ("user = ann\npassword = @\n", "text/plain"),
        ("user: ann\nsecret_key: @\n", "text/plain"),
    ],
)
def test_a_secret_in_a_download_is_blanked(site, body, content_type):
    text = site.read(body.replace("@", SECRET), content_type)
    assert "zq81" not in text
    assert "ann" in text


def test_csv_is_known_by_its_filename_too(site):
    disposition = ("Content-Disposition", "attachment; filename=users.csv")
    site.serve(f"user,password\nann,{SECRET}", "application/vnd.ms-excel", headers=[disposition])
    assert site.open().text.endswith("ann,[hidden]")


def test_json_keeps_its_digits_when_a_secret_is_blanked(site):
    text = site.read(
        '{"token": "a", "total": 1234567890123456.78, "rate": 1.50}', "application/json"
    )
    assert text == '{"token": "[hidden]", "total": 1234567890123456.78, "rate": 1.50}'


def test_what_we_hold_is_masked_everywhere_even_where_text_is_cut(site):
    padding = "x" * 190
    site.serve(
        f"<title>{padding}{KNOWN}</title>"
        f"<nav><a href=/staff/a/>Stock {padding[:85]}{KNOWN}</a></nav>"
        f"<p>{KNOWN} <a href=/staff/{KNOWN}/>Stock</a>"
    )
    assert KNOWN[:6] not in site.open().text
    assert KNOWN[:6] not in site.client.call_tool("find_pages", {"query": "stock"}).text
    site.serve(b"%PDF\0" + KNOWN.encode(), "application/pdf")
    assert site.open().raw["content"][0]["resource"]["blob"].startswith("JVBERgAqKioq")


@pytest.mark.parametrize(
    ("html", "right"),
    [
        (f"<table><tr><th>User<th>Token<tr><td>Ann<td>{SECRET}</table>", SECRET[:4]),
        (post_form(f"<input name=api_key value={SECRET}>"), SECRET[:4]),
        (post_form(f"<select name=pick>{'<option>a' * 30}<option>{KNOWN}</select>"), KNOWN[:4]),
    ],
)
def test_find_cannot_spell_a_secret_out(site, html, right):
    for start in ("", "pick "):
        assert site.read(html, find=start + right) == site.read(html, find=start + "wxyz")


def test_the_operator_can_have_a_name_shown():
    html = post_form(f"<input name=coupon_secret value={SECRET}><input name=api_key value=b>")
    with reading(show_secrets=["coupon_secret"]) as site:
        text = site.read(html)
    assert text.endswith(f"{{coupon_secret: {json.dumps(SECRET)}}} {{api_key: [hidden]}}")


def test_find_pages_does_not_give_a_link_that_was_blanked(site):
    site.read(f"<table><tr><th>Name<th>API key<tr><td>A<td><a href=/staff/hooks/1>{SECRET}</a>")
    assert SECRET not in site.client.call_tool("find_pages", {"query": "hooks"}).text


def test_show_secrets_takes_a_star_after_a_path():
    with reading(show_secrets=["/tokens/", "*"]) as site:
        assert SECRET in site.read(post_form(f"<input name=api_key value={SECRET}>"))


@pytest.mark.parametrize("count", [0, 1000])
def test_known_secrets_are_found_among_few_or_many(count):
    secrets = TextSet(["abc]ef", "abc]efgh", "gh-12^4", *(f"key{n}x." for n in range(count))])
    text = "xabc]efx abc]efgh-12^4 abc]e abc]ef"
    assert secrets.replace(text, "*".__mul__) == "x******x ********-12^4 abc]e ******"


def test_what_a_secret_field_held_is_masked_in_the_page_that_follows():
    with reading(allow_writes=True) as site:
        site.serve(post_form(f"<input name=api_key value={SECRET}><input name=a>") + f"Is {SECRET}")
        result = site.client.call_tool("submit_form", {"page": "/staff/", "values": {"a": "1"}})
    assert "Is [hidden]" in result.text
