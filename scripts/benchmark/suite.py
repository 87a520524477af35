"""All the races, and the sections of the report."""

from benchmark import (
    applications,
    arguments,
    features,
    gateways,
    httpcalls,
    promptness,
    races,
    realwork,
    results,
    sharing,
    tokens,
)

# Each module has its RACES by name, and the COMPARISONS that those measure.
_MODULES = {
    "Results": [results],
    "Arguments": [arguments],
    "Applications": [realwork, applications],
    "Many tools, and mounts": [gateways],
    "Tasks": [promptness],
    "HTTP": [httpcalls, tokens, sharing],
    "Other features": [features, races],
}
RACES = {
    name: race
    for modules in _MODULES.values()
    for module in modules
    for name, race in module.RACES.items()
}
SECTIONS = {
    title: {key: row for module in modules for key, row in module.COMPARISONS.items()}
    for title, modules in _MODULES.items()
}
