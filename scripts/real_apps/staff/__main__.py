"""The command line of the staff's jobs."""

import argparse
import sys

from real_apps.staff import APPLICATIONS, jobs_of, reader, runner
from real_apps.staff.race import long_pages, pages

parser = argparse.ArgumentParser(prog="python -m real_apps.staff")
commands = parser.add_subparsers(dest="command", required=True)
run = commands.add_parser("run", help="do jobs by their steps")
run.add_argument("applications", nargs="+", choices=APPLICATIONS)
run.add_argument("--job", action="append", metavar="PATTERN", help="only jobs with such names")
run.add_argument("--verbose", action="store_true", help="print every call and result")
race = commands.add_parser("race", help="measure what pages cost, beside Playwright MCP")
race.add_argument("applications", nargs="+", choices=APPLICATIONS)
race.add_argument("--rounds", type=int, default=8, help="how many times to time each page")
race.add_argument("--verbose", action="store_true", help="print each page's figures")
for name, words, arguments in (
    ("jobs", "list the jobs' names and tasks", ()),
    ("serve", "keep a fresh site and a client open for the commands below", ()),
    ("tools", "print the tools as a host sees them", ()),
    ("task", "print a job's task", ("job",)),
    ("call", "call a tool for a job, with a JSON object", ("job", "tool", "arguments")),
    ("judge", "say whether a job was done, and in how many calls", ("job", "answer")),
):
    command = commands.add_parser(name, help=words)
    command.add_argument("application", choices=APPLICATIONS)
    command.set_defaults(passed=arguments)
    for argument in arguments:
        command.add_argument(argument)

options = parser.parse_args()
if options.command == "run":
    sys.exit(runner.run(options.applications, options.job or ["*"], options.verbose))
elif options.command == "race":
    are_aims_met = [
        pages.race(options.applications, options.rounds, options.verbose),
        long_pages.race(options.rounds),
    ]
    sys.exit(not all(are_aims_met))
elif options.command == "jobs":
    for job in jobs_of(options.application).values():
        print(f"{job.name}: {job.task}")
elif options.command == "serve":
    reader.serve(options.application)
else:
    passed = [getattr(options, name) for name in options.passed]
    print(reader.ask(options.application, options.command, *passed))
