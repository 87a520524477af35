"""A staff job, and the tools as its steps call them."""

import json
import re
from dataclasses import dataclass
from typing import Callable


class StepFailed(Exception):
    """A tool refused, or its result lacks what the next step needs."""


@dataclass(frozen=True)
class Job:
    """One thing that a colleague asks for."""

    name: str
    task: str
    # The paths that the job reads with GET. A job that the admin's tools do alone has none.
    pages: tuple
    checks: tuple
    steps: Callable
    # Whether the application's own pages offer no way to do it without JavaScript.
    needs_script: bool

    @property
    def writes(self):
        """Whether the job changes the site's data."""
        return any(check.of_data for check in self.checks)

    def begin(self, site):
        """Note the site's data, and return `judge(answer_text)`, which lists what is wrong."""
        before = site.snapshot()

        def judge(answer_text):
            after = site.snapshot()
            faults = (check.fault(before, after, answer_text) for check in self.checks)
            return [fault for fault in faults if fault]

        return judge


def job(task, pages, *checks, needs_script=False):
    """Make a job of a function that takes `Tools`, does the steps and returns the answer."""
    return lambda steps: Job(steps.__name__, task, tuple(pages), checks, steps, needs_script)


class Tools:
    """Calls a server's tools, and counts the calls. A result is its text, and an error raises."""

    def __init__(self, client, verbose=False):
        self.client = client
        self.verbose = verbose
        self.calls = 0

    def call(self, tool, **arguments):
        arguments = {name: value for name, value in arguments.items() if value is not None}
        self.calls += 1
        result = self.client.call_tool(tool, arguments)
        if self.verbose:
            print(f">>> {tool} {json.dumps(arguments)}\n{result.text}\n", flush=True)
        if result.is_error:
            raise StepFailed(f"{tool}: {result.text}")
        return result.text

    def find_page(self, query, path):
        """Return the path, if `find_pages` gives it for these words."""
        return _search(re.escape(path), self.call("find_pages", query=query), path)[0]

    def open_page(self, path, query=None, find=None):
        return self.call("open_page", path=path, query=query, find=find)

    def submit_form(self, page, values=None, button=None):
        return self.call("submit_form", page=page, values=values or {}, button=button)


def _search(pattern, text, missing):
    found = re.search(pattern, text, re.MULTILINE)
    if not found:
        raise StepFailed(f"The result has no {missing}: {text}")
    return found


def reference(result):
    """What stands for a result's page in the next call."""
    return _search(r"^page: (\S+)", result, "line that names its page")[1]


def link(result, pattern):
    """The path of the first link whose text or path fits the pattern."""
    for text, path in re.findall(r"\[([^\]]*)\]\(([^)\s]+)", result):
        if re.search(pattern, text) or re.search(pattern, path):
            return path
    raise StepFailed(f"The result has no link like {pattern!r}: {result}")


def words_of(result):
    """A result as a person reads it: without the links' paths, escapes and emphasis."""
    text = re.sub(r"^page: \S+|(?<=\])\([^)\s]*\)", "", result, flags=re.MULTILINE)
    return re.sub(r"[\[\]\\*`]", "", text)


def lines(result, pattern):
    """The lines of a result, such as a table's rows, that fit the pattern."""
    text = words_of(result)
    _search(pattern, text, f"line like {pattern!r}")
    return [line for line in text.splitlines() if re.search(pattern, line)]


def row(result, pattern):
    """The first line of a result that fits the pattern."""
    return lines(result, pattern)[0]


def passage(result, pattern):
    """What fits the pattern in a result's words, however they are broken into lines."""
    return _search(pattern, " ".join(words_of(result).split()), f"words like {pattern!r}")[0]


def text_file(filename, text):
    """A file to upload."""
    return {"filename": filename, "text": text}


PHOTO = {
    "filename": "photo.png",
    "base64": "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLv"
    "AAAAAElFTkSuQmCC",
}
