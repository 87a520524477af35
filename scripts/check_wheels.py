"""Checks that each release that pip picks for this Python has a wheel on each platform.

pip picks the newest release whether or not it has a wheel, but can resolve for another platform
only among wheels. So the releases are picked here, and then asked for there.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from functools import cache
from typing import Any, NamedTuple

from requirements import requirements


class Platform(NamedTuple):
    """A system and a machine as markers name them, and the tags of the wheels that it takes."""

    system: str
    machine: str
    tags: list[str]
    # The packages that have no wheel there, in any release that we can use. The README says so.
    compiled: frozenset[str] = frozenset()


def linux_tags(machine: str) -> list[str]:
    """Return the tags that glibc 2.28 takes, as in RHEL 8."""
    return [f"manylinux{each}_{machine}" for each in ("_2_28", "_2_24", "_2_17", "2014")]


PLATFORMS = [
    Platform("linux", "x86_64", linux_tags("x86_64")),
    # Its last wheel of gevent is of 22.10.2, whose HTTP server has CVE-2023-41419.
    Platform("linux", "aarch64", linux_tags("aarch64"), frozenset({"gevent"})),
    Platform("darwin", "arm64", ["macosx_13_0_arm64"]),
    Platform("darwin", "x86_64", ["macosx_13_0_x86_64"]),
]


def dry_run(*arguments: str) -> subprocess.CompletedProcess[str]:
    """Have pip report what it would install."""
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run", "--ignore-installed"]
    return subprocess.run([*command, "--report=-", *arguments], capture_output=True, text=True)


@cache
def picked(wanted: tuple[str, ...]) -> list[Any]:
    """Return pip's report on each release that it would install, but for those in pure Python."""
    done = dry_run(*wanted)
    if done.returncode:
        sys.exit(done.stderr)
    releases = json.loads(done.stdout)["install"]
    return [each for each in releases if not each["download_info"]["url"].endswith("-any.whl")]


def fault_on(platform: Platform) -> str | None:
    """Return pip's complaint about a release that has no wheel there, or None."""
    markers = {"sys_platform": platform.system, "platform_machine": platform.machine}
    wanted = [*requirements(**markers), *requirements("all", **markers)]
    releases = [each["metadata"] for each in picked(tuple(map(str, wanted)))]
    pins = [
        "{name}=={version}".format(**each)
        for each in releases
        if each["name"] not in platform.compiled
    ]
    tags = [f"--platform={tag}" for tag in platform.tags]
    with tempfile.TemporaryDirectory() as folder:
        done = dry_run("--no-deps", "--only-binary=:all:", f"--target={folder}", *tags, *pins)
    return done.stderr.strip().splitlines()[-1] if done.returncode else None


def main(systems: list[str]) -> int:
    """Check these systems, or all, and return the exit code."""
    platforms = [each for each in PLATFORMS if each.system in systems or not systems]
    if not platforms:
        sys.exit("Usage: scripts/wheels [linux] [darwin]")
    faults = [fault_on(platform) for platform in platforms]
    for platform, fault in zip(platforms, faults):
        but_for = "".join(f", but for {name}" for name in platform.compiled)
        print(f"{platform.system} {platform.machine}: {fault or f'wheels{but_for}'}")
    return int(any(faults))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
