import json
import shutil
from pathlib import Path

import pytest

from tests.support import HANDSHAKE, KITCHEN, SERVE, STATELESS, run
from tests.support.web import Site

pytestmark = pytest.mark.peers

PROGRAMS = Path(__file__).with_name("programs")
BASICS = {"tool": "add", "sum": "5", "object": {"x": 1, "y": -1}}
MODES = pytest.mark.parametrize(("mode", "version"), [("legacy", HANDSHAKE), ("auto", STATELESS)])


@pytest.fixture(params=["stdio", "http"])
def ours(request, stack):
    if request.param == "stdio":
        return [*SERVE, KITCHEN]
    return [stack.enter_context(Site.serve(KITCHEN)).url]


def report(*command):
    done = run(*command)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@MODES
def test_mcp_2_uses_each_of_our_features(peer, ours, mode, version):
    assert report(peer("mcp-2") / "bin/python", PROGRAMS / "mcp2_client.py", mode, *ours) == {
        **BASICS,
        "version": version,
        "header": "é",
        "blocks": ["text", "image", "audio", "resource", "resource_link"],
        "error": True,
        "resource": "today",
        "template": "table",
        "text": '{"number":7,"view":"plan"}',
        "blob": "iVBORw==",
        "prompt": "recipe",
        "messages": 6,
        "asking prompt": "please",
        "completion": ["dinner"],
        "form": "pie",
        "rows": 1,
        "url": "accept",
        "sampling and roots": '["Hi.","file:///srv"]',
        "changes": 2,
        "logs": ["info", "error"],
        "progress": [1, 2],
    }


def test_mcp_1(peer, ours):
    found = report(peer("mcp-1") / "bin/python", PROGRAMS / "mcp1_client.py", *ours)
    assert found == {**BASICS, "version": HANDSHAKE}


@MODES
def test_typescript(peer, ours, mode, version, tmp_path):
    (tmp_path / "node_modules").symlink_to(peer("ts-client") / "node_modules")
    script = shutil.copy(PROGRAMS / "ts_client.mjs", tmp_path)
    assert report("node", script, mode, *ours) == {**BASICS, "version": version}
