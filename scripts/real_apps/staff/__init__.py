"""Staff's daily jobs, done through the pages of five applications that we did not write.

    site.py         what the five have in common: a fresh copy, its flags, its data and its server
    job.py          a job, and the tools as its steps call them
    judges.py       what decides that a job was done
    runner.py       does jobs by their steps
    reader.py       lets a model do them instead, one call at a time
    race/           measures what the jobs' pages cost, beside Playwright MCP
    APP/            the site; its jobs.py; and in project/, what its deployer would write

`scripts/realapps` installs the applications. Then, in `scripts/`, any of their environments runs
`python -m real_apps.staff`. With a checkout on PYTHONPATH, that checkout is the one tried.
"""

from importlib import import_module

APPLICATIONS = ("oscar", "wagtail", "appbuilder", "trac", "dokuwiki")


def site_of(application):
    """A fresh site of the application, to be used in a `with` statement."""
    return import_module(f"{__name__}.{application}").SITE()


def jobs_of(application):
    """The application's jobs, by name."""
    from real_apps.staff.job import Job

    module = import_module(f"{__name__}.{application}.jobs")
    return {each.name: each for each in vars(module).values() if isinstance(each, Job)}
