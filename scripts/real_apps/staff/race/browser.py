"""Playwright MCP, with its defaults, on a headless Chromium that reaches only loopback."""

import json
import os
import re
import shutil

from mcpgreen import Client
from real_apps.staff.site import ENVS, PASSWORD, USERNAME

# Its own --allowed-origins would intercept each request, which turns the browser's cache off.
_ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


class Browser:
    """One tab on a site that is served at `url`."""

    def __init__(self, site, url):
        self._site = site
        self._url = url
        launch = {
            "executablePath": shutil.which("chromium"),
            "headless": True,
            "chromiumSandbox": os.geteuid() != 0,
            "args": [_ONLY_LOOPBACK, "--no-proxy-server", "--disable-quic"],
        }
        config = {"browser": {"browserName": "chromium", "isolated": True, "launchOptions": launch}}
        (site.folder / "playwright.json").write_text(json.dumps(config))
        program = ENVS / "playwright-mcp/node_modules/.bin/playwright-mcp"
        arguments = ["--config", "playwright.json"]
        self.client = Client.stdio(str(program), arguments, cwd=site.folder, timeout=120)

    def sign_in(self):
        """Sign in through the site's form."""
        user, password = self._site.login_fields
        self._call("browser_navigate", url=self._url + self._site.login_path)
        self._call("browser_type", target=f"[name={user}]", text=USERNAME)
        self._call("browser_type", target=f"[name={password}]", text=PASSWORD, submit=True)

    def read(self, path):
        """Return a page's snapshot, in one call.

        The result names a file that holds it. The result's own few hundred bytes, and the model's
        call to read that file, are not counted.
        """
        text = self._call("browser_navigate", url=self._url + path)
        reached = re.search(r"Page URL: (\S+)", text)[1]
        if "login" in reached:
            raise RuntimeError(f"The browser is not signed in at {path}.")
        return (self._site.folder / re.search(r"\[Snapshot\]\((.+)\)", text)[1]).read_text()

    def _call(self, tool, **arguments):
        result = self.client.call_tool(tool, arguments)
        if result.is_error:
            raise RuntimeError(f"{tool}: {result.text}")
        return result.text
