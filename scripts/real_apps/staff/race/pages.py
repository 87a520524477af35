"""Reads the jobs' pages through our tool, through Playwright MCP and from the site itself.

Times are by the clock, at the client. Each is a median of rounds, after one that warms every cache.
"""

import json
from contextlib import ExitStack, closing
from dataclasses import dataclass
from statistics import median
from time import perf_counter

from real_apps.staff import jobs_of, site_of
from real_apps.staff.race import memory
from real_apps.staff.race.browser import Browser
from real_apps.staff.race.direct import direct_requests

MOST_BYTES = 1 / 3
LEAST_SPEED = 5
MOST_TOOL_BYTES = 5000
# A page may cost this many times the site's own request, and these milliseconds besides.
MOST_TIMES, SPARE_MS = 1.1, 2
BROWSER_ROUNDS = 3


@dataclass
class Page:
    """One page's figures. Ours are for all the parts of a long page, but for `first_part_ms`."""

    path: str
    our_bytes: int = 0
    our_ms: float = 0
    first_part_ms: float = 0
    site_ms: float = 0
    browser_bytes: int = 0
    browser_ms: float = 0

    @property
    def share_of_allowance(self):
        """A call's time over the most that it may be."""
        return self.first_part_ms / (MOST_TIMES * self.site_ms + SPARE_MS)


def race(applications, rounds, verbose):
    """Measure and print. Return whether every aim is met, in the median over all the pages."""
    by_application, tool_bytes = {}, []
    for application in applications:
        print(f"== {application}", flush=True)
        by_application[application], size = _measure(application, rounds)
        tool_bytes.append(size)
        if verbose:
            _print_table({page.path: [page] for page in by_application[application]})
    pages = [page for each in by_application.values() for page in each]
    print("== Medians over pages. A ratio is the median of each page's own.")
    _print_table({**by_application, "in all": pages})
    return (
        median(page.our_bytes / page.browser_bytes for page in pages) <= MOST_BYTES
        and median(page.browser_ms / page.our_ms for page in pages) >= LEAST_SPEED
        and median(page.share_of_allowance for page in pages) <= 1
        and max(tool_bytes) < MOST_TOOL_BYTES
    )


def _measure(application, rounds):
    """Return an application's pages with their figures, and the bytes of our page tools' list."""
    paths = [path for job in jobs_of(application).values() for path in job.pages]
    pages = [Page(path) for path in dict.fromkeys(paths)]
    with ExitStack() as stack:
        site = stack.enter_context(site_of(application))
        url = stack.enter_context(site.http_server())
        client = stack.enter_context(closing(site.client()))
        our_pid = memory.connect(client)
        # The browser starts later, so that its work in the background slows nothing else.
        with direct_requests(site, url) as site_seconds:
            _time_ours(pages, client, site_seconds, rounds)
        browser = Browser(site, url)
        stack.enter_context(closing(browser.client))
        browser_pid = memory.connect(browser.client)
        browser.sign_in()
        _time_browser(pages, browser)
        tools = [tool for tool in client.tools() if not tool.name.startswith("admin_")]
        print(
            f"The list of tools: {_list_bytes(tools):,} bytes, and Playwright's "
            f"{_list_bytes(browser.client.tools()):,}. Memory: {memory.megabytes(our_pid):.0f} MB "
            f"with any site in the process, and Playwright's {memory.megabytes(browser_pid):.0f} "
            "without the site."
        )
    return pages, _list_bytes(tools)


def _time_ours(pages, client, site_seconds, rounds):
    times = {page.path: [] for page in pages}
    for number in range(1 + rounds):
        for page in pages:
            # They take turns to go first, since the second finds the machine's caches warm.
            before = site_seconds(page.path) if number % 2 == 0 else None
            parts = list(_read_parts(client, page.path))
            own = before or site_seconds(page.path)
            page.our_bytes = sum(len(text.encode()) for text, _ in parts)
            times[page.path].append((own, parts[0][1], sum(seconds for _, seconds in parts)))
    for page in pages:
        medians = [1000 * median(each) for each in zip(*times[page.path][1:])]
        page.site_ms, page.first_part_ms, page.our_ms = medians


def _time_browser(pages, browser):
    times = {page.path: [] for page in pages}
    for _ in range(1 + BROWSER_ROUNDS):
        for page in pages:
            began = perf_counter()
            snapshot = browser.read(page.path)
            times[page.path].append(perf_counter() - began)
            page.browser_bytes = len(snapshot.encode())
    for page in pages:
        page.browser_ms = 1000 * median(times[page.path][1:])


def _read_parts(client, path):
    """Yield the text and the seconds of each part of a page."""
    offset = 0
    while offset is not None:
        began = perf_counter()
        result = client.call_tool("open_page", {"path": path, "offset": offset})
        seconds = perf_counter() - began
        if result.is_error:
            raise RuntimeError(f"{path}: {result.text}")
        yield result.text, seconds
        offset = (result.meta or {}).get("mcpgreen/next_offset")


def _list_bytes(tools):
    return len(json.dumps([tool.raw for tool in tools], separators=(",", ":")).encode())


def _print_table(groups):
    columns = {
        "our bytes": (lambda page: page.our_bytes, ",.0f"),
        "its bytes": (lambda page: page.browser_bytes, ",.0f"),
        "ours/its": (lambda page: page.our_bytes / page.browser_bytes, ".2f"),
        "our ms": (lambda page: page.our_ms, ".1f"),
        "its ms": (lambda page: page.browser_ms, ".0f"),
        "its/ours": (lambda page: page.browser_ms / page.our_ms, ".1f"),
        "site's ms": (lambda page: page.site_ms, ".1f"),
        "ms added": (lambda page: page.first_part_ms - page.site_ms, ".1f"),
        "of allowed": (lambda page: page.share_of_allowance, ".2f"),
    }
    print(*(f"{name:>10}" for name in [*columns, "within it"]))
    for name, pages in groups.items():
        cells = [format(median(map(value, pages)), form) for value, form in columns.values()]
        cells.append(f"{sum(page.share_of_allowance <= 1 for page in pages)} of {len(pages)}")
        print(*(f"{cell:>10}" for cell in cells), name, flush=True)
