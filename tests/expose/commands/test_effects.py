"""Listing a program runs none of its work, and a caller cannot choose which file it writes."""

import argparse
import pathlib
import types

import click
import pytest

from mcpgreen import ConfigError, Principal, RpcError, Server, Settings
from mcpgreen.server.auth.principal import Credential
from tests.support import SERVE, run, write

START = "import argparse, getopt, logging, optparse, os, sys\nran = []\n"
UNKNOWN = {
    "getopt": "def main():\n ran.append(1); getopt.getopt(sys.argv[1:], 'v')",
    "argv": "def main():\n ran.append(sys.argv)",
    "optparse": "def main():\n ran.append(1); optparse.OptionParser().parse_args()",
    "optparse, made at import": "p = optparse.OptionParser()\n"
    "def main():\n ran.append(argparse.ArgumentParser); p.parse_args([])",
    "never parses": "def main():\n argparse.ArgumentParser(); ran.append(1)",
}
EARLY = {
    "deletes a file": "def main():\n os.remove('keep'); argparse.ArgumentParser().parse_args()",
    "writes a file": "def main():\n argparse.ArgumentParser(add_help=False).parse_known_args()\n"
    " open('keep', 'w')",
    "starts a program": "def main():\n try: os.system('rm keep')\n except: pass\n"
    " argparse.ArgumentParser().parse_args()",
}
PARSER = "def make():\n p = argparse.ArgumentParser('job'); p.add_argument('word'); return p\n"
KNOWN = {
    "a helper": "def main():\n print(make().parse_args().word)",
    "a global": "p = make()\ndef main():\n print(p.parse_intermixed_args().word)",
    "a class": "class App:\n def run(self): print(make().parse_args().word)\n"
    "def main():\n App().run()",
    "a decorator": "def logged(f):\n return lambda: f()\n"
    "@logged\ndef main():\n print(make().parse_args().word)",
    "a log file": "def main():\n logging.FileHandler('log').close()\n"
    " print(make().parse_args().word)",
    "a bare except": "def main():\n try: print(make().parse_args().word)\n"
    " except: os.remove('keep')",
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keep = write(tmp_path / "keep", "data")
    yield lambda source: types.SimpleNamespace(**_globals_of(START + source))
    assert keep.read_text() == "data"


def _globals_of(source):
    path = write(pathlib.Path("program.py").resolve(), source)
    scope = {"__name__": "program"}
    exec(compile(source, path, "exec"), scope)
    return scope


def test_listing_an_optparse_program_does_not_run_it(load):
    load("def main():\n optparse.OptionParser().parse_args(); os.remove('keep')")
    done = run(*SERVE[:-1], "list", "--cli", "program:main")
    assert done.returncode != 0 and "seen to use one" in done.stderr


@pytest.mark.parametrize("kind", UNKNOWN)
def test_a_main_with_no_known_parser_is_refused_unrun(load, server, kind):
    program = load(UNKNOWN[kind])
    with pytest.raises(ConfigError, match="seen to use one"):
        server.expose_cli(program.main)
    assert program.ran == []


@pytest.mark.parametrize("effect", EARLY)
def test_work_that_comes_before_the_parsing_is_not_done(load, server, effect):
    with pytest.raises(ConfigError, match=f"{effect} before it reads its arguments"):
        server.expose_cli(load(EARLY[effect]).main)


def test_a_main_that_exits_before_it_parses_is_refused(load, server):
    program = load(PARSER + "def main():\n sys.exit(0); make().parse_args()")
    with pytest.raises(ConfigError, match="ends before it parses"):
        server.expose_cli(program.main)


@pytest.mark.parametrize("way", KNOWN)
def test_a_parser_is_found_however_main_comes_by_it(load, server, connect, way):
    assert server.expose_cli(load(PARSER + KNOWN[way]).main) == ["job"]
    assert connect(server).call_tool("job", {"word": "hello"}).text == "hello\n"


def test_dumpdata_takes_no_output(on_stdio, tmp_path):
    keep = write(tmp_path / "keep.json", "data")
    client = on_stdio("--django", "shop.settings", "--command", "dumpdata")
    assert "Unknown argument 'output'" in client.call_tool("dumpdata", {"output": str(keep)}).text
    assert keep.read_text() == "data"
    assert '"auth.user"' in client.call_tool("dumpdata", {"args": ["auth.user"]}).text


def test_options_that_write_a_file_are_left_out_aloud(server, connect, caplog):
    parser = argparse.ArgumentParser("report")
    parser.set_defaults(func=print)
    for name, options in {
        "--log": {"type": argparse.FileType("a")},
        "--out-dir": {},
        "--dest": {"type": pathlib.Path},
        "--csv": {"help": "Write the rows to this file."},
        "--output": {"choices": ["json", "csv"]},
        "--destination": {"help": "The town to ship to."},
        "--source": {"type": argparse.FileType("r")},
    }.items():
        parser.add_argument(name, **options)
    options = [
        click.Option(["--copy"], type=click.File("w")),
        click.Option(["--into"], type=click.Path(writable=True)),
        click.Option(["--config"], type=click.Path(exists=True)),
    ]
    needs_one = click.Command("convert", params=[click.Argument(["to"], type=click.File("wb"))])
    server.expose_cli(parser)
    assert server.expose_cli(click.Group("g", [click.Command("pack", params=options), needs_one]))
    assert {
        each.name: list(each.input_schema["properties"]) for each in connect(server).tools()
    } == {
        "report": ["output", "destination", "source"],
        "pack": ["config"],
    }
    assert "Skipped the option log, out_dir, dest, csv of report" in caplog.text
    assert "Skipped convert: it needs to" in caplog.text


@pytest.mark.usefixtures("load")
@pytest.mark.parametrize(
    ("place", "name"),
    [("{}", "keep"), ("{}p", "./kee"), ("{}/keep", "."), ("exports/{}", "../keep")],
)
def test_a_file_that_an_unsuspected_option_names_is_not_written(server, connect, place, name):
    pathlib.Path("exports").mkdir()

    @click.command()
    @click.argument("name")
    @click.argument("place")
    def export(name, place):
        pathlib.Path(places[place].format(name)).write_text("rows")

    places = {"chosen": place, "own": "exports/{}.csv"}
    server.expose_cli(export)
    client = connect(server)
    refusal = client.call_tool("export", {"name": name, "place": "chosen"})
    assert refusal.is_error and "Invalid argument 'name'" in refusal.text
    assert not client.call_tool("export", {"name": "may", "place": "own"}).is_error
    assert pathlib.Path("exports/may.csv").read_text() == "rows"


def superuser(**changes):
    flags = {"is_authenticated": True, "is_active": True, "is_superuser": True}
    return types.SimpleNamespace(**{**flags, **changes})


@pytest.fixture
def wipe():
    return click.Command("wipe", callback=lambda: print("wiped"))


@pytest.mark.parametrize(
    "principal",
    [
        Credential(frozenset(), lacks_audience=True).attach_to(superuser()),
        superuser(is_superuser=lambda: False),
        superuser(is_active=False),
    ],
    ids=["another application's token", "a method", "inactive"],
)
def test_who_is_no_superuser(server, connect, wipe, principal):
    server.expose_cli(wipe)
    with pytest.raises(RpcError, match="Unknown tool"):
        connect(server, principal=principal).call_tool("wipe")


@pytest.mark.parametrize(
    "holding",
    [
        lambda scopes: Credential(frozenset(scopes)).attach_to(superuser()),
        lambda scopes: types.SimpleNamespace(user=superuser(), scope=" ".join(scopes)),
        lambda scopes: (superuser(), Principal("token", scopes)),
    ],
    ids=["a user", "a token", "a pair"],
)
def test_a_token_that_has_scopes_needs_the_write_scope(server, connect, wipe, holding):
    server.expose_cli(wipe)
    reader = connect(server, principal=holding(["read"]))
    assert [tool.name for tool in reader.tools()] == ["wipe"]
    with pytest.raises(RpcError, match="needs these scopes: write"):
        reader.call_tool("wipe")
    for scopes in (["read", "write"], []):
        assert connect(server, principal=holding(scopes)).call_tool("wipe").text == "wiped\n"


def test_the_write_scope_holds_through_a_mount_a_search_and_allow(server, connect, wipe):
    server.expose_cli(wipe, allow=lambda ctx: True)
    outer = Server("outer", settings=Settings(write_scope="shop:admin", search_above=1))
    outer.tool(lambda: "", name="other")
    outer.mount(server)
    client = connect(outer, principal=Principal("ann", ["write"]))
    with pytest.raises(RpcError, match="needs these scopes: shop:admin"):
        client.call_tool("run_write_tool", {"name": "wipe"})


def test_the_write_scope_is_a_flag_of_call(load):
    load(PARSER + KNOWN["a helper"])
    command = [*SERVE[:-1], "call", "--cli", "program:main", "job", "word=hi"]
    command += ["--principal", "ann", "--principal-scopes", "jobs"]
    assert "needs these scopes: write" in run(*command).stderr
    assert run(*command, "--write-scope", "jobs").stdout.strip() == "hi"


def test_a_pattern_ignores_case_and_must_match(server, wipe):
    group = click.Group("shop", [wipe, click.Command("count")])
    with pytest.raises(ConfigError, match=r"'wpie' matches nothing\. The nearest is wipe"):
        server.expose_cli(group, exclude=["wpie"])
    assert server.expose_cli(group, exclude=["WIPE"]) == ["count"]


def test_an_empty_list_or_a_false_is_obeyed_or_refused(server, connect):
    parser = argparse.ArgumentParser("purge")
    parser.add_argument("--ids", nargs="*", default=["all"])
    parser.add_argument("--keep", action="store_true", default=True)
    parser.add_argument("--loud", action="store_true")
    parser.add_argument("files", nargs="*", default=["all"])
    parser.set_defaults(func=lambda args: print(args.ids, args.loud, args.files))

    @click.command()
    @click.option("--tag", multiple=True, default=["all"])
    @click.option("--note", multiple=True)
    def tidy(tag, note):
        print(tag, note)

    server.expose_cli(parser)
    server.expose_cli(tidy)
    call = connect(server).call_tool
    assert call("purge", {"ids": [], "loud": False, "files": ["a"]}).text == "[] False ['a']\n"
    assert call("tidy", {"note": []}).text == "('all',) ()\n"
    assert "no flag for that" in call("purge", {"keep": False}).text
    assert "for its default" in call("purge", {"files": []}).text
    assert "for its default" in call("tidy", {"tag": []}).text
