"""Runs the races round after round, and prints the medians."""

import argparse
import re
import sys

from benchmark import (
    applications,
    arguments,
    features,
    gateways,
    httpcalls,
    promptness,
    races,
    realwork,
    report,
    results,
    sharing,
    tokens,
)
from benchmark.contestants import ENVS

DOCS = ENVS.parent / "docs"
# Each has its RACES by name, and the COMPARISONS that those measure.
MODULES = [
    realwork,
    arguments,
    results,
    races,
    tokens,
    sharing,
    promptness,
    httpcalls,
    applications,
    gateways,
    features,
]
RACES = {name: race for module in MODULES for name, race in module.RACES.items()}
COMPARISONS = {key: row for module in MODULES for key, row in module.COMPARISONS.items()}

parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
parser.add_argument("races", nargs="*", help=f"some of: {', '.join(RACES)} (all)")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--write", action="store_true", help="update docs/performance.md and its chart")
args = parser.parse_args()
if not set(args.races) <= set(RACES) or (args.write and args.races):
    parser.error(f"the races are {', '.join(RACES)}, and --write needs them all")

samples: report.Results = {}
for number in range(args.rounds):
    print(f"Round {number + 1} of {args.rounds}", file=sys.stderr)
    for race in args.races or RACES:
        for measure, contestant, value in RACES[race]():
            samples.setdefault(measure, {}).setdefault(contestant, []).append(value)

text = report.tables(samples, COMPARISONS)
print(text)
if args.write:
    page = DOCS / "performance.md"
    between_marks = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
    page.write_text(between_marks.sub(lambda _: text + "\n", page.read_text()))
    (DOCS / "performance.svg").write_text(report.chart(samples))
