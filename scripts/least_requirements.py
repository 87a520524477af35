"""Prints the requirements of one of the environments of scripts/least, given its name.

Those are the least versions, and what the tests need beside them.
"""

from __future__ import annotations

import sys

from requirements import ROOT, requirements

sys.path.insert(0, str(ROOT))

from mcpgreen.runtime.versions import FRAMEWORKS

# Releases of other packages that work with the least frameworks.
COMPANIONS = """
    django-filter<22 django-oauth-toolkit<2 django-otp<1.2 django-redis<5.3 django-rest-knox<4.2
    djangorestframework-simplejwt<5.1 drf-yasg<1.21 psycopg2-binary<2.9 setuptools<81
    flask-admin<1.6.1 flask-caching<2 flask-restx<1 flask-smorest<0.32 flask-sqlalchemy<3
    flask-wtf<1.1 itsdangerous<2 jinja2<3 markupsafe<2.1 werkzeug<1.1
    opentelemetry-instrumentation-django==0.51b0 opentelemetry-instrumentation-psycopg==0.51b0
    opentelemetry-sdk==1.30.0
"""
# These have no such release. Their tests skip.
LEFT_OUT = {"django-celery-results", "django-ninja", "openapi-core"}


def main(with_sqlmodel: bool) -> None:
    """Print one requirement on each line."""
    pins = {each.package.lower(): f"{each.package}=={each.version}" for each in FRAMEWORKS.values()}
    for requirement in (*requirements(), *requirements("all")):
        extras = "".join(f"[{extra}]" for extra in requirement.extras)
        for bound in requirement.specifier:
            if bound.operator == ">=":
                pins[requirement.name.lower()] = f"{requirement.name}{extras}=={bound.version}"
    for_tests = [
        each for each in requirements("test") if each.name.lower() not in {*pins, *LEFT_OUT}
    ]
    if not with_sqlmodel:
        for_tests = [each for each in for_tests if each.name != "sqlmodel"]
        pins["sqlalchemy"] = "sqlalchemy<2"
    print(*pins.values(), *COMPANIONS.split(), *for_tests, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:] == ["least-sqlmodel"])
