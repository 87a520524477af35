"""Clients sign in through the real pages of examples/django_oauth, and use its API."""

import json
import shutil
import socket
import subprocess
import sys
from html.parser import HTMLParser
from importlib.metadata import version

import pytest
import requests

from mcpgreen import Client, OAuth
from tests.support import PATIENCE, ROOT, SERVE, run
from tests.support.web import Site

pytestmark = pytest.mark.skipif(
    sys.version_info < (3, 10) and not version("django-oauth-toolkit").startswith("3.4"),
    reason="django-oauth-toolkit 3.4, which has the metadata, needs Python 3.10.",
)

FILL = """
from django.contrib.auth.models import User
from notes.models import Note
for name in ("clerk", "buyer", "reader"):
    Note.objects.create(owner=User.objects.create_user(name, password="sesame"), text="Mine")
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example") / "site"
    shutil.copytree(ROOT / "examples/django_oauth", folder, ignore=lambda *_: ["notes.sqlite3"])
    for command in (["migrate"], ["shell", "-c", FILL]):
        done = run(sys.executable, "manage.py", *command, cwd=folder)
        assert done.returncode == 0, done.stderr
    # The settings must know the port.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "gunicorn", "-b", address, "--threads", 8, "notes.wsgi"]
    with Site(*command, cwd=folder, SITE_URL=f"http://{address}") as site:
        site.folder = folder
        yield site


class Form(HTMLParser):
    """The hidden fields of a page."""

    def __init__(self, page):
        super().__init__()
        self.fields = {}
        self.feed(page.text)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        if attributes.get("type") == "hidden":
            self.fields[attributes["name"]] = attributes.get("value", "")


def visit(url, user):
    """Do as a person does, up to the redirect to the client. Returns that, and the consent page."""
    with requests.Session() as browser:
        browser.trust_env = False
        login = browser.get(url, timeout=PATIENCE)
        assert "/accounts/login/" in login.url, login.text
        filled = {**Form(login).fields, "username": user, "password": "sesame"}
        consent = browser.post(login.url, filled, timeout=PATIENCE)
        agreed = {**Form(consent).fields, "allow": "Authorize"}
        back = browser.post(consent.url, agreed, timeout=PATIENCE, allow_redirects=False)
    assert back.status_code == 302, back.text
    return back.headers["Location"], consent.text


def owners_and_texts(listed):
    return [(note["owner"], note["text"]) for note in json.loads(listed)]


@pytest.mark.peers
def test_the_official_client_signs_in_and_uses_the_api_as_that_user(peer, site, stack):
    flags = ["--django", "notes.settings", "--api", "--allow-writes", "--django-auth"]
    served = Site(*SERVE, *flags, "--http", "0", cwd=site.folder, SITE_URL=site.root)
    stack.enter_context(served)
    program = [peer("mcp-2") / "bin/python", ROOT / "tests/peers/programs/mcp2_sign_in.py"]
    client = subprocess.Popen([*program, served.url], stdout=subprocess.PIPE, text=True)
    stack.enter_context(client)
    stack.callback(client.kill)
    callback, consent = visit(client.stdout.readline().strip(), "clerk")
    assert "The official client" in consent
    requests.get(callback, timeout=PATIENCE, proxies={"http": ""})
    seen = json.loads(client.stdout.readline())
    assert seen["tools"] == ["notes_create", "notes_list"]
    assert owners_and_texts(seen["notes"]) == [("clerk", "Mine"), ("clerk", "Buy tea")]
    assert client.wait(PATIENCE) == 0


def signed_in(site, user, **options):
    auth = OAuth(store={}, on_authorize=lambda url: visit(url, user)[0], **options)
    return Client.http(site.url, auth=auth)


def test_our_client_signs_in_where_mcp_is_mounted_in_the_site(site):
    with signed_in(site, "buyer") as client:
        client.call_tool("notes_create", {"body": {"text": "Buy milk"}})
        listed = client.call_tool("notes_list").text
    assert owners_and_texts(listed) == [("buyer", "Mine"), ("buyer", "Buy milk")]


def test_consent_to_read_is_no_consent_to_write(site):
    with signed_in(site, "reader", scopes=["read"]) as client:
        assert "403" in client.call_tool("notes_create", {"body": {"text": "No"}}).text
        assert owners_and_texts(client.call_tool("notes_list").text) == [("reader", "Mine")]
