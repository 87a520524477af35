"""A site whose middleware adds a language, "www.", HTTPS or a slash to an address."""

import os
import textwrap

from tests.support import ROOT, run_python

START = """
from tests.contrib.django import abroad
from mcpgreen import Client, Server
from mcpgreen.contrib import django

abroad.fill()
server = Server("abroad")
django.expose_admin(server, user="ann")
client = Client.in_process(server)

def call(tool, **arguments):
    result = client.call_tool(tool, arguments)
    assert not result.is_error, result.text
    return result.text

def read_the_admin():
    assert "auth.group" in call("admin_models")
    assert "Clerks" in call("admin_search", model="auth.group", query="cler")
    assert "Clerks" in call("admin_get", model="auth.group", pk=1)
"""


def run_site(folder, program, *cases):
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    return run_python(START + textwrap.dedent(program), *cases, cwd=folder, env=env)


def test_the_admin_is_read_wherever_middleware_moves_it(tmp_path):
    program = """
    read_the_admin()
    abroad.CASES.update(["canonical", "profile", "cookie"])
    read_the_admin()
    for case in ("loop", "expired"):
        abroad.CASES = {case}
        assert "does not let you into its admin" in client.call_tool("admin_models").text
    """
    stderr = run_site(tmp_path, program).stderr
    assert "302 /en/admin/password_change/" in stderr
    assert "hunter2" not in stderr
