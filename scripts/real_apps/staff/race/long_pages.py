"""Times made-up pages of 500 kB and of 5 MB, of several shapes, and the refusal of a longer one."""

import os
import sys
from functools import cache
from itertools import count
from pathlib import Path
from statistics import median
from time import perf_counter

from mcpgreen import Client

SMALL, LARGE, TOO_LARGE = 500_000, 5_000_000, 12_000_000
MOST_TIMES = 12
_CHOICES = "".join(f"<option value={number}>Depot {number}" for number in range(30))
# By name, how a page starts, and what it then repeats with a rising number.
SHAPES = {
    "table": (
        "<table><thead><tr><th>Order<th>Customer<th>Total<th>State<tbody>",
        "<tr><td><a href='/orders/{0}/'>{0}</a><td>Customer {0}<td>{0}.50<td><span>Open</span>",
    ),
    "prose": (
        "<h1>Minutes</h1>",
        "<h2>Item {0}</h2><p>The committee <em>agreed</em> to look at item {0} again in the "
        "spring, and asked for the figures.<p>Note: nobody spoke <b>against</b> it.",
    ),
    "form": (
        "<form method=post><button>Save</button>",
        "<p><label for=name{0}>Name</label><input id=name{0} name=name{0} value='Item {0}'>"
        f"<label><input type=checkbox name=sold{{0}}> Sold</label>"
        f"<select name=depot{{0}}>{_CHOICES}</select>",
    ),
    "choices": ("<form method=post><select name=customer>", "<option value={0}>Customer {0}"),
    "links": ("<h1>Index</h1><ul>", "<li><a href='/wiki/Page{0}?view=full'>Page {0}</a>"),
    "forms": (
        "<h1>Queue</h1>",
        "<form method=post action='/jobs/{0}/retry'><input type=hidden name=id value={0}>Job {0} "
        "<button>Retry</button></form>",
    ),
}


@cache
def _page(shape, size):
    start, repeated = SHAPES[shape]
    parts = [f"<!doctype html><title>{shape}</title>{start}"]
    for number in count():
        parts.append(repeated.format(number))
        size -= len(parts[-1])
        if size <= 0:
            return "".join(parts).encode()


def application(environ, start_response):
    """A WSGI application with a page at /SHAPE/BYTES."""
    _, shape, size = environ["PATH_INFO"].split("/")
    start_response("200 OK", [("Content-Type", "text/html; charset=utf-8")])
    return [_page(shape, int(size))]


def race(rounds):
    """Measure and print. Return whether every shape's cost grows no faster than it may."""
    program = str(Path(sys.executable).with_name("mcpgreen-serve"))
    flags = ["--wsgi", f"{__name__}:application", "--pages", "*"]
    ratios = []
    print("== The first part of a long page")
    scripts = Path(__file__).parents[3]
    with Client.stdio(program, flags, cwd=scripts, env=os.environ, timeout=300) as client:
        for shape in SHAPES:
            small, large = _medians(client, shape, [SMALL, LARGE], rounds)
            ratios.append(large / small)
            print(
                f"{shape}: {small:.0f} ms for 500 kB, {large:.0f} for 5 MB: {ratios[-1]:.1f} times"
            )
        (refusal,) = _medians(client, "table", [TOO_LARGE], rounds)
        print(f"A page of 12 MB is refused in {refusal:.0f} ms.")
    return max(ratios) <= MOST_TIMES


def _medians(client, shape, sizes, rounds):
    """Return the milliseconds for a page of each size. The first round makes the page."""
    times = {size: [] for size in sizes}
    # Not in turn, or a small page would pay for collecting a large one's garbage.
    for size in sizes:
        for _ in range(1 + rounds):
            began = perf_counter()
            result = client.call_tool("open_page", {"path": f"/{shape}/{size}"})
            times[size].append(1000 * (perf_counter() - began))
            if result.is_error != (size == TOO_LARGE):
                raise RuntimeError(f"{shape}, of {size} bytes: {result.text[:200]}")
    return [median(times[size][1:]) for size in sizes]
