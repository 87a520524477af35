"""Chooses the proxy for a URL as requests does: by the environment or, on macOS, the system.

On macOS, `urllib.request.getproxies` and `proxy_bypass` call a system library that may crash in a
forked child, such as a worker of gunicorn's, and a process cannot always tell that it is one. So
the settings are read from the output of `scutil`. Nor does `proxy_bypass` know `10.0.0.0/8`.

Any thread may call `proxy_for`. On macOS it may block for as long as `scutil` takes.
"""

from __future__ import annotations

import contextlib
import ipaddress
import os
import re
import sys
import urllib.request
from fnmatch import fnmatch
from functools import lru_cache
from time import monotonic
from urllib.parse import urlsplit

from mcpgreen.runtime import native

_CACHE_SECONDS = 60


def proxy_for(url: str, uses_all_proxy: bool = True) -> str | None:
    """Return the URL of the proxy to use, or None. `uses_all_proxy` lets ALL_PROXY apply."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    proxies = urllib.request.getproxies_environment()
    if not proxies and sys.platform == "darwin":
        proxies = _system_proxies(int(monotonic() // _CACHE_SECONDS))
        if proxies.get("simple names") and "." not in host:
            return None
    proxy = proxies.get(parts.scheme, proxies.get("all") if uses_all_proxy else None)
    exceptions = proxies.get("no", "").replace(",", " ").lower().split()
    if not proxy or any(_matches(each, host, parts.port) for each in exceptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _matches(exception: str, host: str, port: int | None) -> bool:
    """Whether an entry of NO_PROXY names this host: by domain, pattern, address or network."""
    exception = exception.removesuffix(f":{port}").strip("[]").lstrip(".")
    with contextlib.suppress(ValueError):
        address, slash, bits = exception.partition("/")
        if slash and ":" not in address:
            # macOS writes 169.254/16.
            address += ".0" * (3 - address.count("."))
        return ipaddress.ip_address(host) in ipaddress.ip_network(address + slash + bits, False)
    return fnmatch(host, exception) or host.endswith(f".{exception}")


@lru_cache(maxsize=1)
def _system_proxies(period: int) -> dict[str, str]:
    """Return macOS's proxies in the environment's form. A new `period` reads them again."""
    text = _output_of_scutil()
    settings = dict(re.findall(r"^  (\w+) : (\S+)$", text, re.MULTILINE))
    proxies = {
        kind.lower(): f"{settings[f'{kind}Proxy']}:{settings.get(f'{kind}Port', 80)}"
        for kind in ("HTTP", "HTTPS")
        if settings.get(f"{kind}Enable") == "1" and f"{kind}Proxy" in settings
    }
    exceptions = text.partition("\n  ExceptionsList : ")[2].partition("}")[0]
    proxies["no"] = ",".join(re.findall(r"^ +\d+ : (\S+)$", exceptions, re.MULTILINE))
    if settings.get("ExcludeSimpleHostnames") == "1":
        proxies["simple names"] = "1"
    return proxies


def _output_of_scutil() -> str:
    import posix
    import shutil

    program = shutil.which("scutil") or "/usr/sbin/scutil"
    # Not `subprocess`, which a patched program can use on its main thread only.
    reader, writer = os.pipe()
    with open(reader, "rb") as output:
        try:
            actions = [(os.POSIX_SPAWN_DUP2, writer, 1)]
            pid = posix.posix_spawn(program, [program, "--proxy"], {}, file_actions=actions)
        except OSError:
            return ""
        finally:
            native.close(writer)
        text = output.read().decode("utf-8", "replace")
    with contextlib.suppress(ChildProcessError):
        native.waitpid(pid, 0)
    return text
