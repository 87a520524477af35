"""Signing in at a terminal and with none, the commands, and the settings of config entries."""

import json
import os
import pty
import re
import select
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from mcpgreen import (
    AuthorizationRequired,
    Client,
    ClientManager,
    ConfigError,
    ConnectionFailed,
    OAuth,
)
from tests.client.auth.provider_browser import Person, consent, query_of
from tests.client.auth.provider_scripted import READ, WRITE, Notes, age, grant_in, reply, whoami
from tests.support import PATIENCE, SERVE, eventually, run, write

MCPGREEN = [sys.executable, "-m", "mcpgreen"]
BROWSER = f"{sys.executable} {Path(__file__).with_name('provider_browser.py')} %s"
PROGRAM = """
import sys
from mcpgreen import Client, OAuth

client = Client.http(sys.argv[1], auth=OAuth())
try:
    print("I am", client.call_tool("whoami").text)
except KeyboardInterrupt:
    input("Interrupted.")
    print("I am", client.call_tool("whoami").text)
"""
# Makes its input the terminal that controls it, so that Ctrl-C is a signal.
ON_A_TERMINAL = """
import fcntl, os, signal, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:])
"""
patched_or_not = pytest.mark.parametrize(
    "program",
    [PROGRAM, f"from gevent import monkey; monkey.patch_all(){PROGRAM}"],
    ids=["plain", "patched"],
)


@pytest.fixture(autouse=True)
def trap(monkeypatch, tmp_path):
    """A file that exists if a browser was opened. No test here opens a real one."""
    monkeypatch.setenv("BROWSER", f"sh -c 'touch {tmp_path / 'opened'}' %s")
    for name in "DISPLAY", "WAYLAND_DISPLAY", "TERM":
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "opened"


class Terminal:
    def __init__(self, stack, *command):
        self._ours, theirs = pty.openpty()
        stack.callback(os.close, self._ours)
        self.process = subprocess.Popen(
            [sys.executable, "-c", ON_A_TERMINAL, *command],
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            start_new_session=True,
        )
        stack.callback(os.close, theirs)
        stack.callback(self.process.wait)
        stack.callback(self.process.kill)
        self._unread = ""

    def expect(self, pattern):
        while not (found := re.search(pattern, self._unread)):
            assert select.select([self._ours], [], [], PATIENCE)[0], self._unread
            self._unread += os.read(self._ours, 4096).decode()
        self._unread = self._unread[found.end() :]
        return found[0]

    def page(self):
        return self.expect(r"http\S+/authorize\S+(?=\s)")

    def type(self, text):
        os.write(self._ours, text.encode())


def mcpgreen(*words):
    done = run(*MCPGREEN, *words)
    return done.returncode, done.stdout + done.stderr


@patched_or_not
def test_a_terminal_opens_a_browser(stack, notes, monkeypatch, program):
    monkeypatch.setenv("BROWSER", BROWSER)
    terminal = Terminal(stack, sys.executable, "-c", program, notes.url)
    terminal.expect("I am ann")
    assert terminal.process.wait(PATIENCE) == 0


@patched_or_not
def test_ctrl_c_frees_the_port_and_an_address_can_be_pasted(stack, notes, trap, program):
    terminal = Terminal(stack, sys.executable, "-c", program, notes.url)
    port = urlsplit(query_of(terminal.page())["redirect_uri"]).port
    terminal.expect("Paste")
    eventually(trap.exists)
    terminal.type("\x03")
    terminal.expect("Interrupted")
    socket.create_server(("127.0.0.1", port)).close()
    terminal.type("\n")
    back = consent(terminal.page(), "bob")
    terminal.type(back.replace("state=", "state=another") + "\n")
    terminal.expect("That is not it")
    terminal.type(f" {back} \n")
    terminal.expect("I am bob")


@patched_or_not
def test_with_no_person_it_fails_at_once(notes, trap, program):
    done = run(sys.executable, "-c", program, notes.url, timeout=PATIENCE)
    assert f"AuthorizationRequired: {notes.url} needs a person to sign in" in done.stderr
    assert not trap.exists()


def test_login_serves_the_other_commands_until_logout(
    notes, issuer, monkeypatch, token_file, tmp_path
):
    code, said = mcpgreen("list", notes.url)
    assert code == 1 and "mcpgreen login" in said and not issuer.seen
    monkeypatch.setenv("BROWSER", BROWSER)
    code, said = mcpgreen("login", notes.url)
    assert code == 0 and f"The tokens are in {token_file}" in said
    assert "whoami" in mcpgreen("list", notes.url)[1]
    age(token_file)
    assert mcpgreen("call", notes.url, "whoami") == (0, "ann\n")
    assert mcpgreen("call", notes.url, "whoami", "--header", "Authorization: Bearer own")[0] == 1
    config = write(tmp_path / "host.json", json.dumps({"mcpServers": {"n": {"url": notes.url}}}))
    assert mcpgreen("call", "--config", config, "n", "whoami") == (0, "ann\n")
    env = {name: os.environ.get(name, "") for name in ("MCPGREEN_TOKENS", "PYTHONPATH")}
    with Client.stdio(SERVE[0], [*SERVE[1:], "--mount-config", config], env=env) as gateway:
        (name,) = [tool.name for tool in gateway.tools() if "whoami" in tool.name]
        issuer.expire()
        assert gateway.call_tool(name).text == "ann"
    code, said = mcpgreen("call", notes.url, "write")
    assert code == 1 and f"mcpgreen login {notes.url} --scope '{READ} {WRITE}'" in said
    assert mcpgreen("login", notes.url, "--scope", WRITE)[0] == 0
    assert mcpgreen("call", notes.url, "write") == (0, "written\n")
    grant = grant_in(token_file, notes.url)
    assert mcpgreen("logout", notes.url) == (0, f"Signed out of {notes.url}.\n")
    assert grant["refresh_token"] not in issuer.refresh
    assert mcpgreen("list", notes.url)[0] == 1


def test_login_with_a_registered_client_and_no_browser(
    stack, notes, issuer, monkeypatch, trap, token_file
):
    monkeypatch.setenv("MCPGREEN_CLIENT_SECRET", issuer.clients["known"])
    terminal = Terminal(
        stack,
        *MCPGREEN,
        "login",
        notes.url,
        "--no-browser",
        "--client-id",
        "known",
        "--issuer",
        issuer.root,
    )
    terminal.type(consent(terminal.page()) + "\n")
    terminal.expect("Signed in")
    age(token_file)
    assert mcpgreen("call", notes.url, "whoami") == (0, "ann\n")
    assert not (trap.exists() or issuer.registered)


def test_logout_of_all(notes, issuer, person, start, token_file):
    urls = [notes.url, start(Notes(issuer)).url]
    for url in urls:
        OAuth(on_authorize=person).login(url)
    assert mcpgreen("logout", "--all") == (0, "".join(f"Signed out of {url}.\n" for url in urls))
    assert not (issuer.refresh or issuer.access)
    OAuth(on_authorize=person).login(notes.url)
    issuer.routes["/revoke"] = lambda request: reply(503)
    code, said = mcpgreen("logout", "--all")
    assert code == 1 and "forgotten, but not revoked" in said
    assert json.loads(token_file.read_text())["grants"] == {}


def test_only_logout_of_all_empties_a_damaged_file(notes, token_file):
    write(token_file, "{damaged")
    for command in "list", "login", "logout":
        code, said = mcpgreen(command, notes.url)
        assert code == 1 and f"{token_file} is damaged" in said
    assert token_file.read_text() == "{damaged"
    assert mcpgreen("logout", "--all") == (0, "The damaged file of tokens has been emptied.\n")
    write(token_file, '{"version": 2}')
    assert (mcpgreen("logout", "--all")[0], token_file.read_text()) == (1, '{"version": 2}')


@pytest.mark.parametrize(
    "words",
    [
        ["login", "notes"],
        ["logout", "notes"],
        ["login", "{}", "--redirect-uri", "https://a.example/"],
    ],
)
def test_wrong_usage(notes, words):
    code, said = mcpgreen(*(word.format(notes.url) for word in words))
    assert code == 2 and said.count("\n") == 1


@pytest.fixture
def entry(stack, notes):
    """Make the client of a config entry for `notes`."""

    def make(keys, **options):
        servers = ClientManager({"mcpServers": {"n": {"url": notes.url, **keys}}}, **options)
        stack.callback(servers.client("n").close)
        return servers.client("n")

    return make


@pytest.mark.parametrize(
    ("keys", "asked"),
    [
        ({"oauth": True}, {"client_id": "client-1"}),
        ({"oauth": {}}, {"scope": READ}),
        ({"scopes": [WRITE]}, {"scope": f"{WRITE} {READ}"}),
        (
            {"oauth": {"clientId": "known", "clientSecret": "${SECRET}", "issuer": "${ISSUER}"}},
            {"client_id": "known"},
        ),
        ({"auth": {"CLIENT_ID": "public", "scopes": [WRITE]}}, {"scope": f"{WRITE} {READ}"}),
        ({"oauth": {"callbackPort": 8123}}, {"redirect_uri": "http://localhost:8123/callback"}),
    ],
)
def test_an_entry_signs_in_by_its_settings(entry, issuer, monkeypatch, caplog, keys, asked):
    monkeypatch.setenv("SECRET", secret := issuer.clients["known"])
    monkeypatch.setenv("ISSUER", issuer.root)
    client = entry(keys)
    assert not caplog.messages
    with pytest.raises(AuthorizationRequired) as caught:
        whoami(client)
    assert asked.items() <= query_of(caught.value.url).items()
    known = {"client_id": "known", "client_secret": secret} if "known" in asked.values() else {}
    OAuth(**known).finish(consent(caught.value.url))
    issuer.expire()
    assert whoami(client) == "ann"


@pytest.mark.parametrize("keys", [{}, {"oauth": False}, {"oauth": {"enabled": False}}])
def test_an_entry_without_them_does_not(entry, notes, person, keys):
    OAuth(on_authorize=person).login(notes.url)
    with pytest.raises(ConnectionFailed, match="401"):
        whoami(entry(keys))


def test_a_token_that_is_given_goes_before_an_entrys_sign_in(entry, notes, issuer, person, caplog):
    OAuth(on_authorize=Person("bob"), store=(bobs := {})).login(notes.url)
    (token,) = issuer.access
    OAuth(on_authorize=person).login(notes.url)
    keys, headers = {"oauth": {"scopes": [READ]}}, {"authorization": f"Bearer {token}"}
    assert whoami(entry(keys)) == "ann"
    assert whoami(entry(keys, auth=token)) == "bob"
    assert whoami(entry(keys, auth=OAuth(store=bobs))) == "bob"
    assert whoami(entry(keys, headers=headers)) == "bob"
    assert whoami(entry({**keys, "headers": headers})) == "bob"
    assert sum("'oauth' is ignored" in message for message in caplog.messages) == 4


def test_the_commands_use_an_entrys_secret(notes, issuer, person, token_file, tmp_path):
    known = {"client_id": "known", "client_secret": issuer.clients["known"]}
    OAuth(on_authorize=person, issuer=issuer.root, **known).login(notes.url)
    age(token_file)
    config = json.dumps({"mcpServers": {"n": {"url": notes.url, "oauth": known}}})
    path = write(tmp_path / "host.json", config)
    assert mcpgreen("call", "--config", path, "n", "whoami") == (0, "ann\n")


def test_settings_that_are_wrong_or_unknown(entry, caplog):
    with pytest.raises(ConfigError, match="needs its client_id") as caught:
        whoami(entry({"oauth": {"clientSecret": "hunter2"}}))
    entry({"oauth": {"tokenUrl": "https://issuer.example/token"}})
    assert "'tokenUrl' in its sign-in settings is ignored" in caplog.text
    assert "hunter2" not in f"{caught.value}{caplog.text}"
