"""The stored format, and the places that hold it."""

import contextlib
import json
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mcpgreen import ClientCredentials, ConfigError, OAuth, Principal
from tests.client.auth.provider_scripted import READ, WRITE, age, aged, grant_in, whoami
from tests.support import ERAS, ROOT, run, write

SAMPLE = Path(__file__).with_name("samples") / "tokens-1.json"
# For the sample's verifier, from the example in RFC 7636.
CHALLENGE = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"


@pytest.fixture
def sample(token_file, notes, issuer):
    """The sample, pointed at this test's sites, which know of what it holds."""
    text = SAMPLE.read_text().replace("https://notes.example", notes.root)
    issuer.clients["sample-client"] = "sample-secret"
    grant = {"client_id": "sample-client", "resource": notes.url, "user": "ann", "scope": READ}
    issuer.access["sample-access-token"] = Principal("ann", (READ,)), notes.url
    issuer.access["sample-program-token"] = Principal("a program", (READ,)), notes.url
    issuer.refresh["sample-refresh-token"] = grant
    issuer.codes["code"] = {**grant, "scope": f"{READ} {WRITE}", "code_challenge": CHALLENGE}
    issuer.codes["code"]["redirect_uri"] = "http://127.0.0.1:8976/callback"
    return write(token_file, text.replace("https://issuer.example", issuer.root))


def test_all_of_the_sample_of_version_1_is_usable(sample, reach, notes, issuer):
    before = json.loads(sample.read_text())
    client = reach(auth := OAuth())
    assert whoami(client) == "ann"
    assert whoami(reach(ClientCredentials("sample-program", "any", store=sample))) == "a program"
    assert not issuer.seen
    issuer.expire()
    assert whoami(client) == "ann"
    after = json.loads(sample.read_text())
    for name in "access_token", "refresh_token", "issued_at", "expires_at":
        assert before["grants"][notes.url].pop(name) != after["grants"][notes.url].pop(name)
    assert before == after
    auth.finish(f"/callback?state=sample-state&code=code&iss={issuer.root}")
    assert client.call_tool("write").text == "written"
    assert auth.logout(notes.url) and len(issuer.sent_to("/revoke")) == 2


def test_what_is_written_is_in_the_sample_and_the_manual(notes, issuer, person, token_file):
    issuer.metadata["token_endpoint_auth_methods_supported"] = ["client_secret_basic"]
    written = set()

    def on_authorize(url):
        written.update(*json.loads(token_file.read_text())["pending"].values())
        return person(url)

    OAuth(on_authorize=on_authorize).login(notes.url)
    written.update(grant_in(token_file, notes.url))
    OAuth(
        client_id="known",
        client_secret=issuer.clients["known"],
        issuer=issuer.root,
        on_authorize=person,
    ).login(notes.url)
    written.update(grant_in(token_file, notes.url))
    sample, manual = json.loads(SAMPLE.read_text()), (ROOT / "docs/signing-in.md").read_text()
    assert written == set().union(*sample["grants"].values(), *sample["pending"].values())
    assert [name for name in written if f"`{name}`" not in manual] == []


def test_fields_that_are_not_known_are_kept(sample, reach, notes):
    document = {**json.loads(sample.read_text()), "later": 1}
    document["grants"][notes.url].update(later=2, expires_at=1)
    sample.write_text(json.dumps(document))
    whoami(reach(OAuth()))
    assert grant_in(sample, notes.url)["expires_at"] > 1
    assert (json.loads(sample.read_text())["later"], grant_in(sample, notes.url)["later"]) == (1, 2)


def test_the_file_is_private_and_replaced_whole(reach, notes, person, token_file):
    OAuth(on_authorize=person).login(notes.url)
    assert stat.S_IMODE(token_file.parent.stat().st_mode) == 0o700
    age(token_file)
    token_file.chmod(0o644)
    before = token_file.read_text()
    with token_file.open() as reader:
        whoami(reach(OAuth()))
        assert reader.read() == before != token_file.read_text()
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in token_file.parent.iterdir()}
    assert modes == {"tokens.json": 0o600, "tokens.json.lock": 0o600}


def test_a_write_that_fails_leaves_the_old_file(sample, notes):
    source = f"""if True:
        import resource
        from mcpgreen import OAuth
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        OAuth().logout({notes.url!r})
    """
    before = sample.read_bytes()
    assert f"{sample} cannot be written" in run(sys.executable, "-Bc", source).stderr
    assert sample.read_bytes() == before
    assert len(list(sample.parent.iterdir())) == 2


def test_a_link_stays_a_link(notes, person, tmp_path):
    (link := tmp_path / "link").symlink_to(tmp_path / "real")
    OAuth(on_authorize=person, store=link).login(notes.url)
    assert link.is_symlink() and grant_in(tmp_path / "real", notes.url)


@pytest.mark.parametrize("variable", ["XDG_CONFIG_HOME", "HOME"])
def test_the_default_place(notes, person, tmp_path, monkeypatch, variable):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "own") if variable != "HOME" else "")
    monkeypatch.setenv("MCPGREEN_TOKENS", "")
    OAuth(on_authorize=person).login(notes.url)
    folder = ".config" if variable == "HOME" else "own"
    assert grant_in(tmp_path / folder / "mcpgreen" / "tokens.json", notes.url)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (SAMPLE.read_bytes()[:700], "is damaged"),
        (SAMPLE.read_bytes().replace(b'"sample-access-token"', b"7"), "is damaged"),
        (SAMPLE.read_bytes().replace(b'"issuer"', b'"other"'), "is damaged"),
        (SAMPLE.read_bytes().replace(b"-access-", b"\\r\\n"), "is damaged"),
        (b"\xff\x00", "is damaged"),
        (b"[]", "is damaged"),
        (b'{"version": 1}', "is damaged"),
        (b'{"version": 2}', "is from a later mcpgreen"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_is_named_and_left(
    reach, notes, person, tmp_path, content, words
):
    (path := tmp_path / "tokens.json").write_bytes(content)
    auth = OAuth(on_authorize=person, store=path)
    for action in (
        lambda: whoami(reach(auth)),
        lambda: auth.login(notes.url),
        lambda: auth.logout(notes.url),
        lambda: auth.finish("/back?state=sample-state&code=1"),
    ):
        with pytest.raises(ConfigError, match=f"{path} {words}") as caught:
            action()
        assert "sample-" not in str(caught.value)
    assert (path.read_bytes(), person.pages) == (content, [])


class Row:
    """A store of the user's own, which notes where it is used."""

    def __init__(self):
        self.text, self.threads = None, set()

    def load(self):
        self.threads.add(threading.current_thread())
        return self.text

    def save(self, text):
        self.threads.add(threading.current_thread())
        self.text = text


@pytest.mark.parametrize("version", ERAS)
def test_an_own_store_is_used_in_the_caller_and_saved_under_its_lock(
    reach, issuer, person, version
):
    class Locked(Row):
        is_locked = False

        @contextlib.contextmanager
        def lock(self):
            self.is_locked = True
            yield
            self.is_locked = False

        def save(self, text):
            assert self.is_locked
            super().save(text)

    with reach(OAuth(on_authorize=person, store=(row := Locked())), version) as client:
        issuer.expire()
        assert client.tools() and client.call_tool("write").text == "written"
    assert row.threads == {threading.current_thread()}


def test_threads_refresh_once_in_a_store_with_no_lock(reach, notes, issuer, person):
    OAuth(on_authorize=person, store=(row := Row())).login(notes.url)
    row.text = aged(row.text)
    with ThreadPoolExecutor(10) as pool:
        assert set(pool.map(whoami, [reach(OAuth(store=row)) for _ in range(10)])) == {"ann"}
    assert len(issuer.forms("refresh_token")) == 1
