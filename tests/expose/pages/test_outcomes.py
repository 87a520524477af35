"""The result of submit_form is true, and its form is sent only once."""

import json
import socket
import threading

import pytest
from werkzeug import Response

from tests.expose.pages import old_site
from tests.expose.pages.old_site import NAME_FORM, page, redirect, reference_in
from tests.support import PATIENCE, run_python

site, site_url, tools_for = old_site.site, old_site.site_url, old_site.tools_for
serve_site, tools = old_site.serve_site, old_site.tools

ANN = {"name": "Ann"}
LABEL, INPUT = '<label for="age">Age</label>', '<input id="age" name="age">'
INVALID_INPUT = '<input id="age" name="age" class="form-control is-invalid">'
BANNER = '<div class="alert alert-danger">The backup has failed.</div>'


def form_with(age=f"<p>{LABEL}{INPUT}</p>"):
    return (
        '<form method="post"><p><label for="name">Name</label><input id="name" name="name"></p>'
        f'{age}<p><label for="town">Town</label><input id="town" name="town"></p>'
        "<button>Save</button></form>"
    )


# The words are no English, so that only the markup can tell.
FIELD_ERRORS = {
    "Django as_p": f'<ul class="errorlist"><li>Zu jung</li></ul><p>{LABEL}{INPUT}</p>',
    "Django as_div": f'<div>{LABEL}<ul class="errorlist"><li>Zu jung</li></ul>{INPUT}</div>',
    "Django as_table": f'<table><tr><th>{LABEL}</th><td><ul class="errorlist"><li>Zu jung</li></ul>'
    f"{INPUT}</td></tr></table>",
    "Django admin": '<div class="form-row errors field-age"><ul class="errorlist"><li>Zu jung</li>'
    f'</ul><div><div class="flex-container">{LABEL}{INPUT}</div></div></div>',
    "WTForms": f'<dl><dt>{LABEL}<dd>{INPUT}<ul class="errors"><li>Zu jung</li></ul></dd></dl>',
    "Flask's tutorial": f'<p>{LABEL}{INPUT}<span style="color: red;">Zu jung</span></p>',
    "Bootstrap 2": f'<div class="control-group error">{LABEL}<div class="controls">{INPUT}'
    '<span class="help-inline">Zu jung</span></div></div>',
    "Bootstrap 3": f'<div class="form-group has-error">{LABEL}{INPUT}'
    '<span class="help-block">Zu jung</span></div>',
    "Bootstrap 5": f'<div>{LABEL}{INVALID_INPUT}<div class="invalid-feedback">Zu jung</div></div>',
    "Laravel": f'<div>{LABEL}{INVALID_INPUT}<span class="invalid-feedback" role="alert">'
    "<strong>Zu jung</strong></span></div>",
    "Symfony": '<div><label for="age">Age<span class="invalid-feedback d-block"><span>'
    '<span class="form-error-icon badge badge-danger">Error</span> '
    f'<span class="form-error-message">Zu jung</span></span></span></label>{INVALID_INPUT}</div>',
    "ASP.NET MVC": f'<div>{LABEL}{INPUT}<span class="text-danger field-validation-error">Zu jung'
    "</span></div>",
    "font": f"<table><tr><td>{LABEL}<td>{INPUT}<td><font color=red>Zu jung</font></table>",
}


@pytest.mark.parametrize("markup", FIELD_ERRORS)
def test_an_error_stands_beside_its_field(site, tools, markup):
    for status in (200, 400, 422):
        site.form("/edit", page(form_with(FIELD_ERRORS[markup]), status), form_with())
        result = tools.submit("/edit", {"age": 3})
        assert result.is_error
        errors = [line for line in result.text.splitlines() if line.startswith(">")]
        assert len(errors) == 1
        assert errors[0].endswith("{age}: Zu jung")


@pytest.mark.parametrize("box", ['id="error_explanation"', 'style="color: red"'])
def test_the_errors_of_rails(site, tools, box):
    summary = f"<div {box}><h2>1 error prohibited this:</h2><ul><li>Age is too low</li></ul></div>"
    field = (
        f'<div class="field_with_errors">{LABEL}</div><div class="field_with_errors">{INPUT}</div>'
    )
    site.form("/edit", summary + form_with(field), form_with())
    result = tools.submit("/edit", {"age": 3})
    assert result.is_error
    assert [line for line in result.text.splitlines() if line.startswith(">")] == [
        "> ERROR: Age {age}: Age is too low"
    ]


def test_the_unmarked_errors_of_symfony(site, tools):
    field = f"<div>{LABEL}<ul><li>This value should not be blank.</li></ul>{INPUT}</div>"
    site.form("/edit", form_with(field), form_with())
    result = tools.submit("/edit", ANN)
    assert result.is_error
    assert "{age}: This value should not be blank." in result.text


def test_the_errors_that_django_itself_writes(site, tools):
    source = """
        import json, django
        from django import forms
        from django.conf import settings
        settings.configure()
        django.setup()
        class Person(forms.Form):
            name = forms.CharField()
            age = forms.IntegerField(min_value=18)
            town = forms.CharField()
        refused = Person({"name": "Ann", "age": "3", "town": "Ely"})
        table = f"<table>{refused.as_table()}</table>"
        answers = [refused.as_p(), refused.as_ul(), table]
        if django.VERSION >= (4, 1):
            answers.append(refused.as_div())
        print(json.dumps([Person().as_p(), *answers]))
    """
    blank, *answers = json.loads(run_python(source).stdout)
    for answer in answers:
        site.form("/edit", f'<form method="post">{answer}</form>', f'<form method="post">{blank}')
        result = tools.submit("/edit", {"age": 3})
        assert result.is_error
        assert "> ERROR: Age {age}: Ensure this value is greater" in result.text


def as_json(data, status=200):
    return Response(json.dumps(data), status, mimetype="application/json")


REFUSALS = {
    "a banner": '<div class="alert alert-danger">Nein</div>' + NAME_FORM,
    "only a warning": '<div class="alert alert-warning">Nein</div>' + NAME_FORM,
    "a message with no level": '<div class="flash">Name is required</div>' + NAME_FORM,
    "red text": "<font color=#FF0000>Nein</font>" + NAME_FORM,
    "red text on a page of its own": "<font color=red>Cannot delete a customer with orders</font>",
    "bare text": "Please enter a surname too." + NAME_FORM,
    "bold text in a layout": "<table><tr><td><b>That name already exists</b></table>" + NAME_FORM,
    "a page of CGI's": '<h1>Error</h1><p>Too short. <a href="/edit">Back</a>',
    "an error of PHP's": "<br><b>Fatal error</b>: Call to undefined function",
    "only a mark on the field": NAME_FORM.replace("<input", '<input aria-invalid="true"'),
    "another's change": '<p class="error">The record has been updated by Bob.</p>' + NAME_FORM,
    "not saved": '<p class="error">Not saved.</p>' + NAME_FORM,
    "only a status": page(NAME_FORM, 422),
    "a 403": page("CSRF check failed", 403),
    "JSON with success": as_json({"success": False}),
    "JSON with errors": as_json({"errors": {"name": ["taken"]}}),
    "JSON with a status": as_json({"status": "error", "message": "taken"}),
    "JSON in a 422": as_json({"name": ["taken"]}, 422),
    "text": Response("ERROR: duplicate key"),
    "a redirect to an error page": redirect("/Error.aspx?aspxerrorpath=/edit"),
    "a redirect with an error's number": redirect("/edit?error=3"),
    "a database's own words": "Duplicate entry 'x' for key 'name'",
    "an alert that goes back": '<script>alert("Nein");history.back()</script>',
    "a redirect to a denial": redirect("/access-denied"),
    "a redirect to an error's code": redirect("/error?code=3"),
    "a redirect to OAuth": redirect("http://localhost:1/start?client_id=a"),
    "a redirect to SAML": redirect("http://localhost:1/start?SAMLRequest=a"),
    "a redirect that adds a slash": redirect("/edit/", 301),
}
SUCCESSES = {
    "a message": '<div class="alert alert-success">Gut</div>' + NAME_FORM,
    "a message in red": "<font color=red>Record saved.</font>" + NAME_FORM,
    "red text on another page": '<h1>Invoice</h1><p class="text-danger">10 days late</p>'
    + NAME_FORM,
    "a denied request": '<p class="alert alert-info">Leave request denied.</p>',
    "an alert that may never run": '<script>function f() { alert("No"); history.back() }</script>',
    "a redirect that names a client": redirect("/invoices?client_id=7"),
    "a further step that failed": '<p class="success">Saved</p><p class="error">No mail went</p>',
    "a warning": '<p class="warning">Saved, but the mail could not be sent</p>' + NAME_FORM,
    "the word error": "<h1>Error report saved</h1><p>Imported with 0 errors.</p>",
    "what the caller wrote": '<h1>Error: printer failed</h1><p class="msg">Error: printer',
    "red cells": NAME_FORM + "<table><tr><td>Bob<td><font color=red>Payment failed</font>"
    '<tr><td>Cy<td class="error">Invalid address in the file</table>',
    "the next one": "Thank you. Please enter the next name." + NAME_FORM,
    "a confirmation": '<div class="alert alert-danger">This cannot be undone.</div>'
    '<form method="post"><button>Yes</button></form>',
    "a preview": "<p>This is a preview. <b>It is not saved yet</b></p>" + NAME_FORM,
    "errors kept in readiness": NAME_FORM.replace(
        "</label>",
        '</label><div class="invalid-feedback">Name is required</div>'
        '<span style="color:Red;visibility:hidden">Invalid name</span>',
    ),
    "JSON": as_json({"id": 7, "errors": [], "error": None}),
    "JSON with a count": as_json({"imported": 5, "errors": 2}),
    "text": Response("OK, 0 errors"),
    "a download": Response("Error: 1", headers={"Content-Disposition": "Attachment"}),
    "nothing": Response("", 204),
    "a redirect out of the patterns": redirect("/elsewhere"),
    "a redirect to another site": redirect("http://localhost:1/"),
    "a redirect to a page that has gone": redirect("/edit/gone"),
    "a redirect with no error": redirect("/edit?error=0"),
}


@pytest.mark.parametrize("answer", REFUSALS)
def test_a_refusal_is_an_error_each_time(site, tools_for, answer):
    site.form("/edit", REFUSALS[answer])
    site.pages["/edit/"] = NAME_FORM
    tools = tools_for("/edit*", app=site)
    assert [tools.submit("/edit", ANN).is_error for _ in range(2)] == [True, True]
    assert len(site.posts()) == 2


@pytest.mark.parametrize("answer", SUCCESSES)
def test_a_success_is_no_error(site, tools_for, answer):
    site.form("/edit", SUCCESSES[answer])
    result = tools_for("/edit*", app=site).submit("/edit", {"name": "Error: printer failed"})
    assert not result.is_error, result.text


class Flashes:
    """Shows a message on the next `lasts` pages."""

    def __init__(self, site, message, location, lasts=1):
        self._waiting = []

        def post(request):
            self._waiting = [message] * lasts
            return redirect(location) if location else self._show(NAME_FORM)

        site.form("/edit", post, lambda request: self._show(NAME_FORM))
        site.pages["/list"] = lambda request: self._show("<h1>Orders</h1>")

    def _show(self, body):
        return BANNER + body + (self._waiting.pop() if self._waiting else "")


@pytest.mark.parametrize("location", ["/edit", "/list", "/list?status=open", "/elsewhere", None])
@pytest.mark.parametrize(
    ("message", "is_error"),
    [
        ('<ul class="messagelist"><li class="error">Nein</li></ul>', True),
        ("<font color=red>Invalid date</font>", True),
        ('<div class="flash">Order saved</div>', False),
    ],
)
def test_a_flashed_message_comes_first(site, tools_for, location, message, is_error):
    Flashes(site, message, location)
    tools = tools_for(["/edit", "/list"], app=site)
    for _ in range(2):
        result = tools.submit("/edit", ANN)
        assert result.is_error == is_error
        first, second = result.text.splitlines()[:2]
        assert (second if is_error else first).startswith("> ")
        assert "> ERROR: The backup" not in result.text


@pytest.mark.parametrize(
    ("message", "location"),
    [
        ("<p>A surname is required.</p>", "/edit"),
        ('<p class="alert">Could not save the order</p>', "/list"),
        ('<p class="alert">Could not save the order</p>', "/elsewhere"),
        ('<p class="alert alert-info">Leave request denied.</p>', "/edit"),
        ('<p class="text-danger">Payment is 10 days late</p>', "/edit"),
    ],
)
def test_after_a_redirect_wording_or_colour_only_raises_a_doubt(site, tools_for, message, location):
    Flashes(site, message, location)
    result = tools_for(["/edit", "/list"], app=site).submit("/edit", ANN)
    assert not result.is_error
    verdict, said = result.text.splitlines()[:2]
    assert verdict.startswith("It is unclear")
    assert said[2:] in message


@pytest.mark.parametrize(
    "words",
    [
        "1 paid, 0 failed.",
        "3 failed jobs requeued.",
        "2 orders marked as invalid.",
        "Ticket 'Wrong address' closed.",
        "Order shipped. The customer must sign for it.",
    ],
)
def test_a_count_a_name_or_an_instruction_is_no_refusal(site, tools, words):
    message = f'<p class="alert alert-info">{words}</p>'
    Flashes(site, message, "/edit")
    site.form("/add", message)
    for path in ("/edit", "/add"):
        result = tools.submit(path, ANN)
        assert not result.is_error
        assert result.text.startswith(f"> {words}")


@pytest.mark.parametrize(
    ("words", "verdict"),
    [
        ("Only approved orders can be shipped.", "The site did not"),
        ("Payment declined, order cancelled.", "The site did not"),
        ("Invalid data sent.", "The site did not"),
        ("Upload failed. File removed.", "The site did not"),
        ("That order cannot be restored.", "The site did not"),
        ("Post deleted successfully", "It is unclear"),
    ],
)
def test_no_wording_overturns_the_markup_of_an_error(site, tools, words, verdict):
    Flashes(site, f'<p class="alert alert-danger">{words}</p>', "/edit")
    result = tools.submit("/edit", ANN)
    assert result.is_error
    assert result.text.startswith(verdict)


@pytest.mark.parametrize(("old", "is_error"), [("Bob", True), ("", False)])
def test_a_form_that_is_back_without_its_values_under_a_standing_error(site, tools, old, is_error):
    form = NAME_FORM.replace("<input", f'<input value="{old}"')
    site.form("/edit", redirect("/edit"), BANNER + form)
    for _ in range(2):
        result = tools.submit("/edit", ANN)
        assert result.is_error == is_error
        assert ("its old values" if is_error else "without the values") in result.text


def test_a_failure_names_the_buttons_that_were_not_pressed(site, tools):
    form = '<form method="post"><button>Go</button><input name="name" value="Bob"><button>Save'

    def listing(request):
        return ('<p class="warning">No action selected.</p>' if site.posts() else "") + form

    site.form("/list", redirect("/list"), listing)
    result = tools.submit("/list", ANN)
    assert result.is_error
    assert "'Go', was pressed. To press another, give it as `button`: Save." in result.text


def test_a_reply_that_is_only_a_script(site, tools):
    site.form("/add", r"""<script>alert('Gut \u00e4'); window.location.href = "list";</script>""")
    result = tools.submit("/add", ANN)
    assert not result.is_error
    assert result.text.startswith("The page goes on to /list\n> Gut ä\n")
    site.form("/edit", '<script><!--\nalert("Nein");history.go(-1)\n//--></script>')
    assert tools.submit("/edit", ANN).text.startswith("The site reports an error.\n> ERROR: Nein")


def test_a_success_whose_next_page_has_gone(site, tools):
    Flashes(site, '<p class="success">3 pages have been unpublished</p>', "/gone")
    result = tools.submit("/edit", ANN)
    assert not result.is_error
    assert result.text.startswith("> 3 pages have been unpublished\nThe site took the request.")


def test_an_error_that_lingers_is_still_an_error(site, tools):
    Flashes(site, '<p class="error">Nein</p>', None, lasts=2)
    assert all(tools.submit("/edit", ANN).is_error for _ in range(3))


def test_an_error_that_the_query_asks_for(site, tools):
    def form(request):
        return ('<p class="error">Nein</p>' if "e" in request.args else "") + NAME_FORM

    site.form("/edit", redirect("/edit?e=1"), form)
    assert tools.submit("/edit", ANN).is_error
    assert tools.submit("/edit?e=1", ANN).is_error


@pytest.mark.parametrize("location", ["/list", "/list?status=open", "/list?msg=1", "/sso/"])
def test_a_banner_of_the_next_page_is_no_error(site, tools, location):
    site.form("/edit", redirect(location))
    site.pages["/list"] = site.pages["/sso/"] = BANNER + '<a href="/logout">Leave</a>'
    tools.open(location.partition("?")[0])
    assert not tools.submit("/edit", ANN).is_error


def test_a_held_pages_banner_is_no_error_and_its_repeated_error_is(site, tools):
    def answer(request):
        is_right = request.form["name"] == "Ann"
        return BANNER + ("Gut" if is_right else '<p class="error">Nein</p>' + NAME_FORM)

    site.form("/edit", answer, BANNER + NAME_FORM)
    result = tools.submit("/edit", {"name": "A"})
    result = tools.submit(reference_in(result), {"name": "An"})
    assert result.is_error
    assert not tools.submit(reference_in(result), ANN).is_error


def test_a_failure_of_the_site_shows_nothing(site, serve_site):
    site.form("/edit", page('<p class="error">SECRET_KEY abc</p>' + NAME_FORM, 500))
    site.form("/add", redirect("/broken"))
    site.pages["/broken"] = page("SECRET_KEY abc", 500)
    site.pages["/crash"] = lambda request: {}["SECRET_KEY"]
    tools = serve_site()
    results = [tools.submit("/edit", ANN), tools.open("/broken"), tools.open("/crash")]
    assert all(each.is_error for each in results)
    assert "may have been carried out" in results[0].text
    added = tools.submit("/add", ANN)
    assert not added.is_error
    assert not any("SECRET" in each.text for each in [*results, added])


@pytest.mark.parametrize("status", [307, 308])
def test_a_redirect_never_repeats_a_post(site, serve_site, status):
    site.form("/edit", redirect("/other", status))
    result = serve_site().submit("/edit", ANN)
    assert result.is_error
    assert "sent again" in result.text
    assert site.paths() == ["/edit", "/edit"]


def hang_up(request):
    request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
    return ""


def test_a_dropped_connection_is_not_tried_again(site, site_url, tools_for):
    site.form("/edit", hang_up)
    site.form("/add", redirect("/list"))
    site.pages["/list"] = hang_up
    tools = tools_for(base_url=site_url)
    result = tools.submit("/edit", ANN)
    assert result.is_error
    assert "may have been carried out" in result.text
    # Here the site has said that it took the form.
    assert not tools.submit("/add", ANN).is_error
    assert len(site.posts()) == 2


def test_a_timeout_is_not_tried_again(site, site_url, tools_for, stack):
    may_end = threading.Event()
    stack.callback(may_end.set)
    site.form("/edit", lambda request: may_end.wait(PATIENCE) and "Saved")
    result = tools_for(base_url=site_url, timeout=1).submit("/edit", ANN)
    assert "may have been carried out" in result.text
    assert len(site.posts()) == 1


@pytest.mark.parametrize(("method", "posts"), [("GET", 0), ("POST", 1)])
def test_a_cancelled_call_sends_its_form_once_or_not_at_all(
    site, site_url, tools_for, method, posts
):
    has_begun, may_end = threading.Event(), threading.Event()

    def view(request):
        if request.method == method:
            has_begun.set()
            assert may_end.wait(PATIENCE)
        return NAME_FORM

    site.pages.update({"/edit": view, "/": "Home"})
    tools = tools_for(base_url=site_url, thread=True)
    call = tools.client.submit_tool("submit_form", {"page": "/edit", "values": ANN})
    assert has_begun.wait(PATIENCE)
    call.cancel()
    tools.client.list_tools()
    may_end.set()
    # This waits for the form that is being sent.
    tools.open("/")
    assert len(site.posts()) == posts


def test_a_reference_is_used_once(site, serve_site):
    site.form("/edit", 'Sure? <form method="post" action="/pay"><button>Pay</button></form>')
    site.form("/pay", "Paid")
    tools = serve_site()
    reference = reference_in(tools.submit("/edit", ANN))
    assert "Sure?" in tools.open(reference).text
    assert "no button" in tools.submit(reference, button="Go").text
    assert "Paid" in tools.submit(reference).text
    assert "has been used" in tools.submit(reference).text
    assert len(site.posts("/pay")) == 1


def test_a_get_that_writes_is_made_once(site, site_url, tools_for):
    site.pages["/"] = '<a href="/pay?id=1">Pay</a><form action="/pay"><input name="id"></form>'
    site.pages["/pay"] = BANNER + "Bezahlt"
    tools = tools_for(base_url=site_url)
    tools.submit("/", button="Pay")
    tools.submit("/", {"id": 2})
    result = tools.submit("/pay?id=3")
    assert "Nothing was sent" not in result.text
    assert [each.args["id"] for each in site.requests if each.path == "/pay"] == ["1", "2", "3"]


def test_a_page_that_redirects_has_no_other_form_sent(site, serve_site):
    site.form("/delete/", "Deleted")
    site.pages.update({"/delete": redirect("/delete/", 301), "/approve": redirect("/delete/")})
    tools = serve_site()
    assert "no form was sent" in tools.submit("/approve").text
    assert not site.posts()
    assert "Deleted" in tools.submit("/delete").text


def test_with_no_guard_a_redirects_target_is_opened_once(site, site_url, tools_for):
    site.form("/pay", redirect("/charge?id=7"))
    site.pages["/charge"] = BANNER
    result = tools_for(base_url=site_url).submit("/pay", ANN)
    assert "may be about this request or may always stand there" in result.text
    assert site.paths().count("/charge") == 1


@pytest.mark.parametrize("form", ['action="/open"><button>Back', "><button>Undo"])
def test_with_no_guard_a_page_that_acts_is_not_undone(site, site_url, tools_for, form):
    site.pages["/close"] = f'Closed. <form method="post" {form}</button></form>'
    tools = tools_for(base_url=site_url)
    assert "no form was sent" in tools.submit("/close").text
    assert site.paths() == ["/close"]
    assert "but a GET of the page" in tools.submit("/close", button="Nope").text
    assert tools.submit("/logout").text.endswith("Nothing was sent.")


def test_with_no_guard_a_page_is_not_opened_again_for_its_message(site, site_url, tools_for):
    site.pages["/close"] = '<form method="post" action="/open"><button>Undo</button></form>'
    site.pages["/open"] = redirect("/gone")
    assert not tools_for(base_url=site_url).submit("/close", button="Undo").is_error
    assert site.paths() == ["/close", "/open", "/gone"]
