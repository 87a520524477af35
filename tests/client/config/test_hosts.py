"""Each host's file is read as that host reads it."""

import json
import os
import select
import subprocess
import sys

import pytest

from mcpgreen import Client, ClientManager, ConfigError, RequestTimeout, RpcError, Status
from tests.support import (
    KITCHEN,
    PATIENCE,
    SERVE,
    SERVERS,
    STATELESS,
    eventually,
    is_gone,
    run,
    run_python,
    write,
)
from tests.support.web import Site
from tests.support.wire import CheckedPipes

PYTHON, ODD = sys.executable, str(SERVERS / "odd.py")
PAGES = json.dumps({"first": {"tools": [{"name": name} for name in ("read", "write", "wipe")]}})


def odd(*args, **keys):
    return {"command": PYTHON, "args": [ODD, *args], **keys}


def local(*args, **keys):
    return {"type": "local", "command": [PYTHON, ODD, *args], **keys}


def toml(entry):
    lines = [f"{key} = {json.dumps(value)}" for key, value in entry.items()]
    return "\n".join(['model = "any"', "[mcp_servers.odd]", *lines, ""])


@pytest.fixture
def project(tmp_path):
    return tmp_path.resolve() / "project"


@pytest.fixture
def load(project, stack):
    def load(name, config, **options):
        path = write(project / name, config if isinstance(config, str) else json.dumps(config))
        return stack.enter_context(ClientManager.from_file(path, **options))

    return load


def facts(manager, server="odd"):
    return manager.call_tool(f"{server}__facts").structured_content


FILES = {
    ".mcp.json": {"mcpServers": {"odd": odd("x", type="stdio")}},
    ".cursor/mcp.json": {"mcpServers": {"odd": odd("x")}},
    ".vscode/mcp.json": {"servers": {"odd": odd("x", gallery=True, version="1")}, "inputs": []},
    "a.code-workspace": {"folders": [], "settings": {"mcp": {"servers": {"odd": odd("x")}}}},
    "b/a.code-workspace": {
        "folders": [{"path": ".."}],
        "settings": {"mcp.servers": {"odd": odd("x")}},
    },
    ".gemini/settings.json": {"mcp": {"excluded": []}, "mcpServers": {"odd": odd("x", trust=True)}},
    ".codex/config.toml": toml(odd("x", enabled=True)),
    ".zed/settings.json": {"context_servers": {"odd": odd("x", source="custom", env={})}},
    "opencode.json": {"mcp": {"odd": local("x", enabled=True)}, "permission": {"bash": "ask"}},
    ".opencode/opencode.jsonc": {"mcp": {"servers": {"odd": local("x")}}},
}


@pytest.mark.parametrize("name", FILES)
def test_a_projects_server_runs_in_the_project(load, project, name, caplog):
    manager = load(name, FILES[name])
    seen = facts(manager)
    assert (manager.names, seen["argv"], seen["cwd"]) == (["odd"], ["x"], str(project))
    assert not caplog.messages


@pytest.mark.parametrize(
    "name", [".cursor/mcp.json", ".gemini/settings.json", ".codex/config.toml", "mcp_config.json"]
)
def test_a_users_server_runs_in_the_working_directory(load, project, name, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    assert facts(load(name, FILES.get(name, FILES[".mcp.json"])))["cwd"] == os.getcwd()


def test_relative_paths_start_at_the_project(load, project, tmp_path):
    write(project / "dist/main.py", (SERVERS / "odd.py").read_text())
    entries = {"odd": {"command": PYTHON, "args": ["dist/main.py"]}, "below": odd(cwd="dist")}
    manager = load(".vscode/mcp.json", {"servers": entries})
    assert facts(manager)["cwd"] == str(project)
    assert facts(manager, "below")["cwd"] == str(project / "dist")
    told = load(".vscode/mcp.json", {"servers": {"odd": odd()}}, cwd=tmp_path)
    assert os.path.samefile(facts(told)["cwd"], tmp_path)


@pytest.mark.parametrize("path", ["${workspaceFolder}/.env", ".env"])
def test_an_env_file(load, project, path):
    project.mkdir()
    text = '\ufeffA=1\r\n# note\r\nexport B="two words"\r\nC=file\r\nD=${A}$x\r\nBARE\r\n'
    (project / ".env").write_bytes(text.encode())
    entry = odd("${B}", envFile=path, env={"C": "entry", "E": "${A}"})
    seen = facts(load(".vscode/mcp.json", {"servers": {"odd": entry}}))
    assert [seen["env"][name] for name in "ABCDE"] == ["1", "two words", "entry", "${A}$x", "1"]
    assert seen["argv"] == ["two words"]


def test_an_env_file_without_its_extra(project):
    write(project / ".env", "A=1")
    path = write(project / "mcp.json", json.dumps({"odd": odd(envFile=".env")}))
    program = """
        import sys, mcpgreen
        sys.modules["dotenv"] = None
        print(mcpgreen.ClientManager.from_file(sys.argv[1]).client("odd").last_error)
    """
    [line] = run_python(program, path).stdout.splitlines()
    assert ".env file" in line and "mcpgreen[formats]" in line


def test_args_see_the_entrys_own_env(load, monkeypatch):
    monkeypatch.setenv("OUTER", "outer")
    env = {"X": "v", "Y": "Bearer ${OUTER}", "OUTER": "inner"}
    entries = {"odd": odd("--header", "A:${X}", "${Y}", "${OUTER}", env=env)}
    manager = load("any.json", {**entries, "loop": odd("${X}", env={"X": "${X}"})})
    assert facts(manager)["argv"] == ["--header", "A:v", "Bearer outer", "outer"]
    assert "variable X, which is not set" in str(manager.client("loop").last_error)


WORDS = ["$V", "${V}", "{env:V}", "$1"]


@pytest.mark.parametrize(
    ("name", "config", "expected"),
    [
        (".mcp.json", {"mcpServers": {"odd": odd(*WORDS)}}, "$V v {env:V} $1"),
        (".gemini/settings.json", {"mcpServers": {"odd": odd(*WORDS)}}, "v v {env:V} $1"),
        ("any.json", {"odd": odd(*WORDS), "web": {"httpUrl": "x"}}, "v v {env:V} $1"),
        ("any.conf", toml(odd(*WORDS)), "$V ${V} {env:V} $1"),
        ("any.json", {"mcp_servers": {"odd": odd(*WORDS)}}, "$V v {env:V} $1"),
        ("any.json", {"context_servers": {"odd": odd(*WORDS)}}, "$V ${V} {env:V} $1"),
        ("any.json", {"mcp": {"odd": local(*WORDS)}}, "$V ${V} v $1"),
        ("opencode.json", {"mcpServers": {"odd": odd(*WORDS)}}, "$V v {env:V} $1"),
    ],
    ids=range(8),
)
def test_each_host_has_its_own_variables(load, monkeypatch, name, config, expected):
    monkeypatch.setenv("V", "v")
    assert facts(load(name, config))["argv"] == expected.split()


def test_an_unset_variable_never_becomes_empty(load, caplog, monkeypatch):
    entries = {"odd": odd("$UNSET"), "cut": odd(env={"B": "pa$HUNTER2"})}
    manager = load(".gemini/settings.json", {"mcpServers": entries})
    assert facts(manager)["argv"] == ["$UNSET"] and "args[1] uses a variable" in caplog.text
    error = str(manager.client("cut").last_error)
    assert "env.B uses a variable, which is not set" in error and "HUNTER2" not in error
    config = {"mcp": {"odd": local(environment={"A": "x{env:OTHER_UNSET}"})}}
    with pytest.raises(ConfigError, match="OTHER_UNSET, which is not set"):
        facts(load("opencode.json", config))
    monkeypatch.setenv("OTHER_UNSET", "")
    assert facts(load("opencode.json", config))["env"]["A"] == "x"


def test_a_host_that_is_only_guessed_spoils_no_password_or_timeout(load, caplog):
    manager = load("any.json", {"odd": odd(trust=True, timeout=30, env={"A": "pa$word"})})
    assert manager.client("odd").connector.options.timeout == 60
    assert facts(manager)["env"]["A"] == "pa$word"
    assert "'timeout' is ignored" in caplog.text and "env.A uses a variable" in caplog.text


def test_a_value_from_a_file(load, project):
    write(project / "key", "secret\n")
    manager = load("opencode.json", {"mcp": {"odd": local("{file:key}"), "b": local("{file:no}")}})
    assert facts(manager)["argv"] == ["secret"]
    assert "Cannot read" in str(manager.client("b").last_error)
    assert facts(load("mcp_config.json", {"odd": odd("${file:key}")}))["argv"] == ["secret"]


def test_codex_passes_only_the_variables_that_it_names(load, monkeypatch):
    monkeypatch.setenv("A", "a")
    monkeypatch.setenv("B", "b")
    monkeypatch.setenv("C", "c")
    text = toml(odd()) + 'env_vars = ["A", {name = "B"}, "UNSET"]\nenv = {V = 3.10}'
    env = facts(load("config.toml", text))["env"]
    assert [env.get(name) for name in ("A", "B", "C", "UNSET", "V")] == [
        *["a", "b", None, None, "3.10"]
    ]


def test_bad_toml_names_the_place(load):
    with pytest.raises(ConfigError, match=r"config\.toml is not valid TOML.*line 2") as caught:
        load("config.toml", "[mcp_servers.a]\ncommand = hunter2\n")
    assert "hunter2" not in str(caught.value)
    with pytest.raises(ConfigError, match="is empty"):
        load("config.toml", "")


def test_zeds_older_form_and_its_extensions(load, caplog):
    old = {"command": {"path": PYTHON, "args": [ODD, "x"], "env": {"A": "1"}}, "settings": {}}
    entries = {"odd": old, "added": {"settings": {"a": 1}}, "off": {"enabled": False}}
    manager = load("settings.json", {"theme": {}, "context_servers": entries})
    seen = facts(manager)
    assert (seen["argv"], seen["env"]["A"], caplog.messages) == (["x"], "1", [])
    assert "Zed extension" in str(manager.client("added").last_error)
    assert manager.client("off").status is Status.DISABLED


def test_an_opencode_file_that_only_switches_a_server_off(load):
    manager = load("opencode.json", {"mcp": {"off": {"enabled": False}}})
    assert manager.client("off").status is Status.DISABLED


def test_claude_codes_projects(load, project, monkeypatch):
    (project / ".git").mkdir(parents=True)
    (project / "src").mkdir()
    monkeypatch.chdir(project / "src")
    ours = {"mcpServers": {"odd": odd("project")}, "disabledMcpServers": ["off"]}
    config = {
        "mcpServers": {"odd": odd("user"), "off": odd()},
        "projects": {str(project): ours, "/other": {"mcpServers": {"other": odd()}}},
    }
    manager = load(".claude.json", config)
    assert (manager.names, facts(manager)["argv"]) == (["odd", "off"], ["project"])
    assert manager.client("off").status is Status.DISABLED


def test_claude_codes_settings_beside_its_file(load, project):
    write(project / ".claude/settings.local.json", '{"disabledMcpjsonServers": ["off"]}')
    deny = {"permissions": {"deny": ["Bash(rm:*)", "mcp__odd__wipe", "mcp__none"]}}
    write(project / ".claude/settings.json", json.dumps(deny))
    entry = odd("${CLAUDE_PROJECT_DIR}", f"pages={PAGES}")
    manager = load(".mcp.json", {"mcpServers": dict.fromkeys(("odd", "off", "none"), entry)})
    assert [tool.name for tool in manager.tools()] == ["odd__read", "odd__write"]
    assert manager.call_tool("odd__read").structured_content["argv"][0] == str(project)


@pytest.mark.parametrize(
    "settings",
    [
        {"mcp": {"allowed": ["on"]}},
        {"mcp": {"allowed": ["on", "off"], "excluded": ["off"]}},
        {"allowMCPServers": ["on"]},
        {"excludeMCPServers": ["off"]},
        {"disabledMcpServers": ["off"]},
        {"disabledMcpjsonServers": ["off"]},
    ],
)
def test_lists_of_servers(settings):
    manager = ClientManager({"mcpServers": {"on": odd(), "off": odd()}, **settings})
    statuses = [manager.client(name).status for name in manager.names]
    assert statuses == [Status.NOT_CONNECTED, Status.DISABLED]


def listing(settings=(), **keys):
    return {"mcpServers": {"odd": odd(f"pages={PAGES}", **keys)}, **dict(settings)}


def opencode(**settings):
    return {"mcp": {"odd": local(f"pages={PAGES}")}, **settings}


@pytest.mark.parametrize(
    "config",
    [
        listing(disabledTools=["write", "wipe"]),
        listing(includeTools=["read(x)", "wipe"], excludeTools=["wipe"]),
        listing(enabled_tools=["read", "write"], disabled_tools=["write"]),
        listing({"tools": {"exclude": ["mcp_odd_write", "wipe", "mcp_other_read"]}}),
        listing({"excludeTools": ["odd__write", "odd__wipe", "other__read"]}),
        opencode(tools={"odd_w*": False, "read": False}),
        opencode(tools={"odd*": False}, permission={"odd_rea?": "allow"}),
        opencode(permission={"*": "deny", "odd_read": {"*": "allow"}}),
        listing(tools=["read"]),
    ],
    ids=range(9),
)
def test_a_tool_that_is_ruled_out_is_hidden_and_refused(load, config):
    manager = load("any.json", config)
    client = manager.client("odd")
    assert [tool.name for tool in manager.tools()] == ["odd__read"]
    assert [tool.name for tool in client.list_tools().items] == ["read"]
    for call in (
        lambda: manager.call_tool("odd__wipe"),
        lambda: client.call_tool("write"),
        lambda: client.submit_tool("wipe").result(),
        lambda: client.request("tools/call", {"name": ["wipe"], "arguments": {}}),
    ):
        with pytest.raises(RpcError, match="config disables it"):
            call()
    heard = client.call_tool("read").structured_content["heard"]
    assert [m["params"]["name"] for m in heard if m["method"] == "tools/call"] == ["read"]


def test_an_empty_or_unreadable_list_of_tools_allows_none(load):
    assert load("any.json", listing(enabled_tools=[])).tools() == []
    error = load("any.json", listing(disabledTools={"wipe": True})).client("odd").last_error
    assert "disabledTools should be a list" in str(error)


def test_a_gateway_keeps_to_the_lists_and_shows_the_warnings(project):
    entry = odd(f"pages={PAGES}", disabled_tools=["write", "wipe"], required=True)
    path = write(project / "config.toml", toml(entry))
    with (
        Site.serve(f"--mount-config={path}", "--mount-timeout=30") as site,
        Client.http(site.url) as client,
    ):
        assert [tool.name for tool in client.tools()] == ["odd__read"]
        with pytest.raises(RpcError, match="Unknown tool"):
            client.call_tool("odd__wipe")
        heard = client.call_tool("odd__read").structured_content["heard"]
        assert "wipe" not in json.dumps(heard)
        assert "'required' is ignored" in site.stderr


@pytest.mark.parametrize(
    ("name", "config", "options", "expected"),
    [
        (".mcp.json", {"odd": odd(timeout=90_000)}, {}, (90, 20)),
        (".mcp.json", {"odd": odd(timeout=90)}, {}, (60, 20)),
        (".gemini/settings.json", {"odd": odd(timeout=90_000)}, {"timeout": 5}, (5, 90)),
        ("opencode.json", {"mcp": {"odd": local(timeout=7000)}}, {"timeout": None}, (7, 7)),
        ("a.json", {"context_servers": {"odd": odd(timeout=90)}}, {}, (90, 20)),
        ("a.json", {"context_servers": {"odd": odd()}, "context_server_timeout": 8}, {}, (8, 20)),
        ("a.toml", toml(odd(tool_timeout_sec=1.5, startup_timeout_ms=4000)), {}, (1.5, 4)),
        ("a.toml", toml(odd(startup_timeout_sec=30, startup_timeout_ms=1)), {}, (60, 30)),
        ("a.json", {"odd": odd(timeout=90)}, {}, (60, 20)),
    ],
    ids=range(9),
)
def test_timeouts_are_in_the_hosts_unit(load, name, config, options, expected):
    set_to = load(name, config, **options).client("odd").connector.options
    assert (set_to.timeout, set_to.connect_timeout) == pytest.approx(expected)


def test_an_entrys_timeout_ends_a_call(load):
    manager = load("config.toml", toml(odd(tool_timeout_sec=0.1)), timeout=None)
    with pytest.raises(RequestTimeout):
        manager.call_tool("odd__say", {"lines": []})


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (listing(oauth={"clientSecret": "hunter2"}), "'oauth' is ignored"),
        (listing(allowWrites=False), "'allowWrites' is ignored"),
        (listing(headers={"Key": "hunter2"}), "'headers' is ignored"),
        (listing(environment="production"), "'environment' is ignored"),
        (listing(env_vars={"A": "hunter2"}), "'env_vars' is ignored"),
        (listing(timeout=60), "'timeout' is ignored"),
        (listing(tool_timeout_sec="soon"), "'tool_timeout_sec' is ignored"),
        (opencode(agent={"plan": {"tools": {"odd*": False}}}), "'agent'"),
        (listing(arg=["hunter2"]), "'arg' is ignored: the nearest known key is 'args'"),
    ],
    ids=range(9),
)
def test_what_is_not_honoured_is_named_once_and_the_server_works(load, caplog, config, words):
    manager = load("any.json", config)
    assert len(manager.tools()) == len(manager.tools()) == 3
    [warning] = caplog.messages
    assert "'odd'" in warning and words in warning and "hunter2" not in warning


@pytest.mark.parametrize("tools", ["*", ["*"], ["read", "*"]])
def test_a_star_allows_every_tool(load, caplog, tools):
    assert (len(load("any.json", listing(tools=tools)).tools()), caplog.messages) == (3, [])


@pytest.mark.parametrize(
    ("shared", "own", "unapproved"),
    [
        ({}, {"enabledMcpjsonServers": ["a"], "enableAllProjectMcpServers": False}, "b"),
        ({"enabledMcpjsonServers": ["b"]}, {"enabledMcpjsonServers": ["a"]}, ""),
        ({"enableAllProjectMcpServers": True}, {"enabledMcpjsonServers": ["a"]}, ""),
        ({"enableAllProjectMcpServers": True}, {"enableAllProjectMcpServers": False}, "ab"),
        ({}, {"enabledMcpjsonServers": 1}, "ab"),
    ],
)
def test_a_server_that_claude_code_would_ask_about_is_not_started(
    load, project, shared, own, unapproved
):
    write(project / ".claude/settings.json", json.dumps(shared))
    write(project / ".claude/settings.local.json", json.dumps(own))
    manager = load(".mcp.json", {"mcpServers": {"a": odd(), "b": odd()}})
    errors = {name: manager.client(name).last_error for name in "ab"}
    assert [name for name in "ab" if errors[name]] == list(unapproved)
    assert all("does not approve it" in str(errors[name]) for name in unapproved)


def test_what_is_not_a_variable_stays_as_written(load, monkeypatch):
    monkeypatch.setenv("odd name", "set")
    script = "echo ${1} ${f%.txt} ${#f} ${f:0:3} ${f:+x} ${a[@]} ${}"
    manager = load("any.json", {"odd": odd(script, "${odd name}", "$${:-}{HOME}")})
    assert facts(manager)["argv"] == [script, "set", "${HOME}"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("config:python.path", "editor's variable that is not supported"),
        ("workspaceFolder:api", "editor's variable that is not supported"),
        ("extensionPath", "editor's variable that is not supported"),
        ("env:UNSET", "UNSET, which is not set"),
        ("API-KEY", "API-KEY, which is not set"),
    ],
)
def test_a_variable_with_no_value_is_told_by_its_kind(name, words):
    assert words in str(ClientManager({"a": odd(f"${{{name}}}")}).client("a").last_error)


@pytest.mark.parametrize("start", [".", ".devcontainer/", ".devcontainer/python/"])
def test_a_dev_container(load, project, caplog, start):
    mcp = {"servers": {"odd": odd("${input:a}")}, "inputs": [{"id": "a", "default": "x"}]}
    config = {"customizations": {"vscode": {"mcp": mcp}}}
    seen = facts(load(f"{start}devcontainer.json", config, inputs={}))
    assert (seen["argv"], seen["cwd"]) == (["x"], str(project))
    [warning] = caplog.messages
    assert "container is not started" in warning


def test_geminis_env_file(load, project, monkeypatch, caplog):
    monkeypatch.setenv("B", "outer")
    write(project / ".env", "A=project\nB=project\nSECRET=hunter2")
    config = {"mcpServers": {"odd": odd("${A}", "$B", env={"A": "$A"}, trust=True)}}
    seen = facts(load(".gemini/settings.json", config))
    assert (seen["argv"], seen["env"]["A"]) == (["project", "outer"], "project")
    assert "SECRET" not in seen["env"] and not caplog.messages
    assert facts(load("guessed.json", config))["env"]["A"] == "$A"
    write(project / ".gemini/.env", "A=gemini")
    assert facts(load(".gemini/settings.json", config))["env"]["A"] == "gemini"
    (project / ".gemini/.env").write_bytes(b"A=\xff")
    with pytest.raises(ConfigError, match=r"\.env, line 1: this is not UTF-8"):
        facts(load(".gemini/settings.json", config))


def test_a_misspelt_section(load):
    with pytest.raises(ConfigError, match=r'no "mcp_servers".*Is "mcp-servers" a misspelling'):
        load("config.toml", toml(odd()).replace("mcp_servers", "mcp-servers"))


def test_arguments_in_the_command(load, project, caplog):
    write(project / "my program", "")
    entries = {"real": {"command": "./my program"}, "bad": {"command": "prog --key hunter2"}}
    manager = load(".mcp.json", entries)
    for name in manager.names:
        manager.client(name)
    [warning] = caplog.messages
    assert "'bad'" in warning and "in 'args'" in warning and "hunter2" not in warning


def test_from_file_keeps_what_a_subclass_changed(project):
    class Changed(ClientManager):
        def __init__(self, config, **options):
            changed = {**config["mcpServers"]["odd"], "args": ["new"]}
            super().__init__({"odd": changed, "added": odd("${HOME}")}, **options)

    config = {"mcp": {"odd": local("{env:HOME}"), "dropped": local()}}
    with Changed.from_file(write(project / "opencode.json", json.dumps(config))) as manager:
        assert manager.names == ["odd", "added"]
        seen, home = facts(manager), os.environ["HOME"]
        assert (seen["argv"], seen["cwd"]) == ([home, "new"], str(project))
        assert facts(manager, "added")["argv"] == [home]


def test_check_shows_the_warnings(tmp_path):
    entry = {"command": SERVE[0], "args": [*SERVE[1:], str(KITCHEN)], "required": True}
    config = write(tmp_path / "mcp.json", json.dumps({"servers": {"a": entry}}))
    assert "'required' is ignored" in run("mcpgreen", "check", "--config", config, "a").stderr


def test_harmless_keys_get_no_warning(caplog):
    keys = {"autoApprove": ["a"], "sandboxEnabled": False, "oauth": False, "_note": "x"}
    config = listing({"agent": {"model": "oddity"}}, headers={}, description="x", **keys)
    assert ClientManager(config).client("odd").status is Status.NOT_CONNECTED
    assert not caplog.messages


INPUTS = {
    "inputs": [
        {"type": "promptString", "id": "api-key", "description": "Key\x1b[2J", "password": True},
        {"type": "pickString", "id": "zone", "options": ["eu", {"value": "us"}]},
        {"type": "promptString", "id": "db", "default": "${workspaceFolderBasename}.db"},
    ],
    "servers": {
        "odd": odd("${input:api-key}", "${input:zone}", "${input:db}"),
        "again": odd("${input:api-key}"),
    },
}


def test_inputs_from_the_program_and_the_environment(load, monkeypatch):
    monkeypatch.setenv("MCPGREEN_INPUT_ZONE", "us")
    manager = load(".vscode/mcp.json", INPUTS, inputs={"api-key": "${HOME}"})
    assert facts(manager)["argv"] == ["${HOME}", "us", "project.db"]
    asked = []
    manager = load(".vscode/mcp.json", INPUTS, inputs=lambda name: asked.append(name) or 7)
    assert [facts(manager, name)["argv"] for name in manager.names] == [["7"] * 3, ["7"]]
    assert asked == ["api-key", "zone", "db"]


def test_an_input_is_never_read_from_a_pipe(project):
    path = write(project / ".vscode/mcp.json", json.dumps(INPUTS))
    done = run(*SERVE[:-1], "list", "--config", path, "odd", input="not for us\n" * 3)
    assert done.returncode == 1
    assert "inputs=, or set MCPGREEN_INPUT_API_KEY" in done.stderr


def test_a_person_at_a_terminal_is_asked(project, stack):
    path = write(project / ".vscode/mcp.json", json.dumps(INPUTS))
    keyboard, terminal = os.openpty()
    stack.callback(os.close, keyboard)
    stack.callback(os.close, terminal)
    program = (
        "import fcntl, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"
        "from mcpgreen.cli.main import main; sys.exit(main())"
    )
    command = [PYTHON, "-c", program, "call", "--config", path, "odd", "facts", "--json"]
    child = subprocess.Popen(
        command, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE, start_new_session=True
    )
    stack.enter_context(child)
    stack.callback(child.kill)
    screen = b""
    for prompts, typed in enumerate([b"hunter2", b"mars", b"us", b""], 1):
        while screen.count(b": ") < prompts:
            assert select.select([keyboard], [], [], PATIENCE)[0], screen
            screen += os.read(keyboard, 4096)
        os.write(keyboard, typed + b"\n")
    printed = json.loads(child.communicate(timeout=PATIENCE)[0])
    assert printed["structuredContent"]["argv"] == ["hunter2", "us", "project.db"]
    assert b"zone (eu, us): " in screen
    assert b"hunter2" not in screen and b"\x1b" not in screen


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A server that wants the token "open" and the header X-Tenant."""
    folder = tmp_path_factory.mktemp("guarded")
    source = """
        from mcpgreen import Server

        server = Server("guarded")
        server.tool(name="hello")(lambda: "hello")
        inner = server.wsgi_app()

        def app(environ, start_response):
            given = environ.get("HTTP_AUTHORIZATION"), environ.get("HTTP_X_TENANT")
            if given == ("Bearer open", "acme"):
                return inner(environ, start_response)
            environ["wsgi.input"].read()
            start_response("401 Unauthorized", [("Content-Length", "0")])
            return []
    """
    write(folder / "guarded.py", source)
    with Site.gunicorn("guarded:app", "gthread", cwd=folder) as site:
        yield site


def test_each_hosts_way_to_a_remote_server(load, guarded, monkeypatch, caplog):
    monkeypatch.setenv("TOKEN", "open")
    monkeypatch.setenv("TENANT", "acme")
    url = guarded.url

    def headers(token):
        return {"headers": {"Authorization": f"Bearer {token}", "X-Tenant": "acme"}}

    codex = toml({"url": url, "bearer_token_env_var": "TOKEN"})
    for name, config in [
        ("a.json", {"odd": {"httpUrl": url, **headers("$TOKEN")}}),
        ("a.json", {"odd": {"serverUrl": url, **headers("${env:TOKEN}")}}),
        ("a.json", {"odd": {"url": url, "env": {"OWN": "open"}, **headers("${OWN}")}}),
        ("a.json", {"context_servers": {"odd": {"url": url, **headers("open")}}}),
        ("a.json", {"mcp": {"odd": {"type": "remote", "url": url, **headers("{env:TOKEN}")}}}),
        ("a.toml", codex + 'http_headers = {X-Tenant = "acme"}'),
        ("a.toml", codex + 'env_http_headers = {X-Tenant = "TENANT"}'),
    ]:
        assert load(name, config).call_tool("odd__hello").text == "hello", config
    assert not caplog.messages
    monkeypatch.delenv("TOKEN")
    error = str(load("a.toml", codex).client("odd").last_error)
    assert "bearer_token_env_var names a variable" in error and "TOKEN" not in error


def test_a_headers_helper_runs_when_first_needed_and_after_a_401(load, project, guarded):
    script = """
        token=stale; [ -e runs ] && token=open
        echo "$CLAUDE_CODE_MCP_SERVER_NAME" >> runs
        echo "{\\"authorization\\": \\"Bearer $token\\", \\"X-Tenant\\": \\"acme\\"}"
    """
    write(project / "helper.sh", script)
    entry = {"url": guarded.url, "headers": {"X-Tenant": "x"}, "headersHelper": "sh helper.sh"}
    client = load(".mcp.json", {"mcpServers": {"odd": entry}}).client("odd")
    assert not (project / "runs").exists()
    assert [client.call_tool("hello").text for _ in range(2)] == ["hello"] * 2
    assert (project / "runs").read_text() == "odd\nodd\n"


def test_a_token_may_end_in_a_newline_beside_a_headers_helper(load, guarded):
    entry = {"url": guarded.url, "headersHelper": """echo '{"X-Tenant": "acme"}'"""}
    manager = load(".mcp.json", {"odd": entry}, auth=lambda: "open\n")
    assert manager.call_tool("odd__hello").text == "hello"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("echo hunter2 >&2; exit 3", "exited with code 3"),
        ("echo hunter2", "JSON object"),
        ("true", "JSON object"),
        (r"""printf %s '{"A": "hunter2\n"}'""", "JSON object"),
    ],
)
def test_a_headers_helper_that_fails_fails_the_request(load, guarded, command, words):
    entry = {"url": guarded.url, "headers": {"X-Tenant": "acme"}, "headersHelper": command}
    with pytest.raises(ConfigError, match="headersHelper") as caught:
        load(".mcp.json", {"odd": entry}, auth="open").call_tool("odd__hello")
    assert words in str(caught.value) and "hunter2" not in str(caught.value)


@pytest.mark.parametrize("patched", [False, True])
def test_a_headers_helper_that_hangs_is_ended(guarded, tmp_path, patched):
    program = """
        import sys, mcpgreen
        from mcpgreen.client.config import helper

        helper._SECONDS = 1
        entry = {"url": sys.argv[1], "headersHelper": "sleep 120 & echo $! > pid; wait"}
        with mcpgreen.ClientManager({"a": entry}, auth="open", headers={"X-Tenant": "acme"}) as m:
            print(m.connect_all()["a"].last_error)
    """
    done = run_python(program, guarded.url, patched=patched, cwd=tmp_path)
    assert "did not finish" in done.stdout
    eventually(lambda: is_gone(int((tmp_path / "pid").read_text())))


@pytest.mark.parametrize("kind", ["sse", "local"])
def test_a_registered_transport_wins_and_owns_its_keys(kind, caplog):
    with ClientManager(
        {"mine": {"type": kind, "port": 80, "timeout": 1, "tools": ["x"]}}
    ) as manager:
        manager.register_transport(kind, lambda entry: CheckedPipes([*SERVE, KITCHEN], STATELESS))
        assert manager.call_tool("mine__add", {"a": 1}).text == "1"
    assert not caplog.messages
