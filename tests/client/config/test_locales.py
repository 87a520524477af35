"""Text in a config that a child cannot be given is named, and never quoted."""

import json
import os

from tests.support import run_python

PROGRAM = """
    from mcpgreen import ClientManager, MCPError
    with ClientManager.from_file("mcp.json") as servers:
        for name in servers.names:
            try:
                servers.client(name).connect()
            except MCPError as error:
                print(name, ascii(str(error)))
"""
LACKS = "has a character that this locale's encoding, ascii, lacks. Use a UTF-8 locale"


def test_under_an_ascii_locale_the_error_says_what_cannot_be_encoded(tmp_path):
    cases = {
        "env": ({"env": {"CITY": "Zürich"}}, f"the variable CITY {LACKS}"),
        "args": ({"args": ["-v", "Zürich"]}, f"argument 2 {LACKS}"),
        "cwd": ({"cwd": "Zürich"}, f"the working directory {LACKS}"),
        "command": ({"command": "Zürich"}, f"the command {LACKS}"),
        "nul": ({"env": {"CITY": "Z\0rich"}}, "the variable CITY has a NUL"),
        "equals": ({"env": {"A=B": "c"}}, "the name of a variable has an '='"),
    }
    servers = {name: {"command": "true", **entry} for name, (entry, _) in cases.items()}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    lines = run_python(PROGRAM, cwd=tmp_path, env=env).stdout.replace("\\'", "'").splitlines()
    said = dict(line.split(" ", 1) for line in lines)
    for name, (_, cause) in cases.items():
        assert cause in said[name]
    assert "rich" not in said["env"] + said["args"] + said["nul"]
