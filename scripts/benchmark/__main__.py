"""Runs the races round after round, and prints the medians."""

import argparse
import sys

from benchmark import report
from benchmark.pages import write_pages
from benchmark.suite import RACES, SECTIONS

parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
parser.add_argument("races", nargs="*", help=f"some of: {', '.join(RACES)} (all)")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--write", action="store_true", help="update the tables and the chart in docs/")
args = parser.parse_args()
if not set(args.races) <= set(RACES) or (args.write and args.races):
    parser.error(f"the races are {', '.join(RACES)}, and --write needs them all")

results: report.Results = {}
for number in range(args.rounds):
    print(f"Round {number + 1} of {args.rounds}", file=sys.stderr)
    for race in args.races or RACES:
        for measure, contestant, value in RACES[race]():
            results.setdefault(measure, {}).setdefault(contestant, []).append(value)

tables = [
    report.aims(results, SECTIONS),
    report.details(results, SECTIONS),
    report.changes(results),
]
print("\n\n".join(filter(None, tables)))
if args.write:
    write_pages(results, SECTIONS)
