"""Lets a model do the jobs: one process keeps a site and its client, and commands ask it."""

import json
import os
import signal
import socket
import sys
import tempfile
from collections import Counter
from pathlib import Path

from mcpgreen import MCPError
from real_apps.staff import jobs_of, site_of


class Reader:
    """The commands. A job's judge compares whole tables, so jobs are done one after another."""

    def __init__(self, site, client):
        self.site = site
        self.client = client
        self.jobs = jobs_of(site.name)
        self.judges = {}
        self.calls = Counter()

    def tools(self):
        listed = self.client.request("tools/list")["tools"]
        return json.dumps({"instructions": self.client.instructions, "tools": listed}, indent=1)

    def task(self, job):
        return self._job(job).task

    def call(self, job, tool, arguments):
        if job not in self.judges:
            self.judges[job] = self._job(job).begin(self.site)
        arguments = json.loads(arguments)
        self.calls[job] += 1
        result = self.client.call_tool(tool, arguments)
        others = [f"[{each.type}]" for each in result.content if each.type != "text"]
        return "\n".join(["isError: true"] * result.is_error + [result.text, *others])

    def judge(self, job, answer):
        faults = self.judges[job](answer) if job in self.judges else ["no tool was called"]
        # The faults are for the log, since they would give the answer away.
        verdict = f"{'FAILED' if faults else 'ok    '} {job}, calls: {self.calls[job]}"
        print(verdict, *faults, flush=True)
        return verdict

    def _job(self, name):
        if name not in self.jobs:
            raise ValueError(f"There is no job {name}. There are: {', '.join(self.jobs)}")
        return self.jobs[name]


def _address(application):
    folder = Path(tempfile.gettempdir(), f"mcpgreen-staff-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / application


def serve(application):
    """Answer commands for a fresh site, until SIGTERM or Ctrl-C."""
    signal.signal(signal.SIGTERM, lambda *ignored: sys.exit())
    address = _address(application)
    if address.exists():
        sys.exit(f"{application} is served already. If it is not, remove {address}.")
    with site_of(application) as site, site.client() as client:
        reader = Reader(site, client)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(address))
            try:
                listener.listen()
                print(f"{application} is ready, in process {os.getpid()}.", flush=True)
                while True:
                    _answer(reader, listener.accept()[0])
            finally:
                address.unlink()


def _answer(reader, connection):
    with connection, connection.makefile("rw", encoding="utf-8") as stream:
        command, *arguments = json.loads(stream.readline())
        try:
            stream.write(getattr(reader, command)(*arguments))
        except (MCPError, TypeError, ValueError) as error:
            stream.write(f"error: {error}")


def ask(application, command, *arguments):
    """Send one command to the process that serves the application, and return its answer."""
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(str(_address(application))):
            sys.exit(f"Nothing serves {application}. Start `serve {application}` first.")
        connection.sendall(json.dumps([command, *arguments]).encode() + b"\n")
        with connection.makefile(encoding="utf-8") as stream:
            return stream.read()
