"""Does jobs by their steps, and says what share of them was done."""

from contextlib import closing
from fnmatch import fnmatch

from mcpgreen import MCPError
from real_apps.staff import jobs_of, site_of
from real_apps.staff.job import StepFailed, Tools

LEAST_SHARE = 0.9


def run(applications, patterns, verbose):
    """Do the jobs whose names fit a pattern, on a fresh site of each. Return the exit status."""
    outcomes = {}
    for application in applications:
        jobs = [
            job
            for name, job in jobs_of(application).items()
            if any(fnmatch(name, pattern) for pattern in patterns)
        ]
        if jobs:
            print(f"== {application}", flush=True)
            # The first call connects, so a server that does not start fails its own jobs only.
            with site_of(application) as site, closing(site.client()) as client:
                outcomes[application] = [_do(job, site, Tools(client, verbose)) for job in jobs]
    if not outcomes:
        raise SystemExit(f"No job's name fits {' or '.join(patterns)}.")
    outcomes["in all"] = everything = [done for each in outcomes.values() for done in each]
    for name, each in outcomes.items():
        print(f"{name}: {sum(each)} of {len(each)} jobs done, {sum(each) / len(each):.0%}")
    return int(sum(everything) < LEAST_SHARE * len(everything))


def _do(job, site, tools):
    faults = _faults(job, site, tools)
    reason = " ".join("; ".join(faults).split())
    if faults and job.needs_script:
        reason = f"(its page needs JavaScript) {reason}"
    shown = reason if tools.verbose else reason[:400]
    verdict = "FAILED" if faults else "ok    "
    print(f"{verdict} {job.name}, calls: {tools.calls}  {shown}".rstrip(), flush=True)
    return not faults


def _faults(job, site, tools):
    judge = job.begin(site)
    # The task stands for the answer here, so that a judge which its words satisfy is caught too.
    if not judge(job.task):
        return ["its judge is satisfied before anything is done"]
    try:
        return judge(job.steps(tools) or "")
    except (StepFailed, MCPError) as error:
        return [str(error)]
