"""Checks the rules on imports that import-linter and ruff cannot. See docs/design.md.

It reads the source and runs none of it. Every import counts, wherever it stands in a file: under
`if TYPE_CHECKING:`, inside a function, or as `import_module()` of a literal name.

Usage: check_imports.py PATH-TO-THE-PACKAGE
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

PACKAGE = "mcpgreen"

MAX_FILES_IN_A_CIRCLE = 3
# Public attributes whose types lie higher up. Each module may import that name, for types only.
CIRCLE_EXCEPTIONS = {
    ("mcpgreen.server.context", "Server"),
    ("mcpgreen.rpc.extension", "Client"),
    ("mcpgreen.rpc.extension", "Context"),
}

# These folders use the two ends as a third party would: by public names, and by the SEAM.
ADD_ONS = ("mcpgreen.contrib", "mcpgreen.expose", "mcpgreen.mounts")
# These know nothing of a server or a client, so any folder may build on them.
FOUNDATIONS = ("errors", "net", "protocol", "runtime", "schema")
# By module, its private names that an add-on may import. server/seam.py lists its own in `__all__`.
SEAM_MODULE = "mcpgreen.server.seam"
SEAM = {
    # Not in server/seam.py, since only a server that has tasks loads them.
    "mcpgreen.server.tasks.jobs": {"JobRunner", "JobStatus"},
    # The English of `find_tools`, which `find_pages` shares.
    "mcpgreen.server.search.words": {
        *("ACTIONS", "PREPOSITIONS", "PURE_VERBS", "STOP_WORDS", "split", "stem"),
    },
    # What contrib/ builds on.
    "mcpgreen.client.core.sending": {"SendRecord"},
    "mcpgreen.expose.commands.command": {"CommandTools", "PrivilegedTools", "refuse_prompts"},
    "mcpgreen.expose.commands.from_argparse": {"commands_of_parsers"},
    "mcpgreen.expose.icon_names": {"ICON_CLASS", "yes_or_no"},
    "mcpgreen.expose.openapi.extensions": {
        *("EXTRA_QUERY", "NEEDS_DECIMAL_POINT", "TAKES_SLASHES", "UNDOCUMENTED", "WRITES"),
        "any_body",
    },
    "mcpgreen.expose.openapi.operations": {"SKIP"},
    "mcpgreen.expose.openapi.redirects": {"VIEW_DID_NOT_RUN"},
    "mcpgreen.expose.openapi.routes": {"METHODS"},
    "mcpgreen.expose.openapi.senders": {"ApiRequest", "ApiResponse", "read_body", "run_wsgi"},
    "mcpgreen.expose.openapi.source": {"Api", "ApiOptions", "GIVE_A_TOKEN", "OTHER_PATH"},
    "mcpgreen.expose.pages.parsing.addresses": {"ServedPaths", "path_of", "query_of"},
    "mcpgreen.expose.pages.options": {"PageOptions", "require_pages_extra"},
    "mcpgreen.expose.pages.browsing.sites": {
        "NotSent",
        "Site",
        "SiteRoute",
        "WsgiSite",
        "refusal_of",
        "require_not_left_out",
    },
    "mcpgreen.expose.pages.tools": {"add_pages"},
    "mcpgreen.expose.pages.browsing.visitors": {"Visit", "Visitor"},
    "mcpgreen.expose.pages.browsing.write_guard": {
        *("WriteGuard", "WriteStopped", "current_guard", "guard_databases", "raise_if_stopped"),
    },
    "mcpgreen.expose.pages.browsing.sql_writes": {"only_record_a_visit"},
    "mcpgreen.expose.patterns": {"Patterns"},
    "mcpgreen.expose.sensitive_paths": {"is_credential_path", "is_sign_in_path"},
    "mcpgreen.expose.secrets": {
        "HIDDEN",
        "HIDDEN_HASH",
        "NAMING_FIELDS",
        "blank",
        "blank_hashes",
        "blank_inside",
        "is_secret_name",
        "words_of",
    },
}

CORE = "mcpgreen.server.core"
# The words of features, at the start of any word in a name, a comment or a string.
FEATURE_WORDS = re.compile(
    r"(?:(?<![A-Za-z])|(?=[A-Z]))(?i:task|worker|cluster|redis|record|mount|search|question|elicit"
    r"|guard|rate.?limit|celery|django|flask)"
)

# Only INTERNALS may use the private names of these libraries.
LIBRARIES = ("gevent", "urllib3")
INTERNALS = "mcpgreen.runtime.internals"


class Import(NamedTuple):
    """One imported thing. `name` is None where that is the module itself."""

    module: str
    name: str | None
    line: int
    for_types: bool

    @property
    def target(self) -> str:
        """The dotted path of what is imported."""
        return f"{self.module}.{self.name}" if self.name else self.module


class Module:
    """One parsed file."""

    def __init__(self, path: Path, root: Path) -> None:
        self.path = path.relative_to(root.parent)
        self.name = ".".join(self.path.with_suffix("").parts).removesuffix(".__init__")
        self.folder = ".".join(self.path.parent.parts)
        self.text = path.read_text("utf-8")
        self.tree = ast.parse(self.text, str(path))
        self.imports: list[Import] = []


Modules = dict[str, Module]


def read_package(root: Path) -> Modules:
    """Parse each file, and list its imports."""
    parsed = [Module(path, root) for path in sorted(root.rglob("*.py"))]
    modules = {module.name: module for module in parsed}
    for module in parsed:
        for each in _imports_under(module.tree, module.folder, for_types=False):
            is_module = each.target in modules
            module.imports.append(
                each._replace(module=each.target, name=None) if is_module else each
            )
    return modules


def _imports_under(node: ast.AST, folder: str, for_types: bool) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        yield from (Import(alias.name, None, node.lineno, for_types) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = [folder.rsplit(".", node.level - 1)[0]] if node.level else []
        source = ".".join(filter(None, [*base, node.module]))
        yield from (Import(source, alias.name, node.lineno, for_types) for alias in node.names)
    elif name := _literal_argument(node, ("import_module", "__import__"), 0):
        yield Import(name, None, node.lineno, for_types)
    guards_types = isinstance(node, ast.If) and _last_name(node.test) == "TYPE_CHECKING"
    for child in ast.iter_child_nodes(node):
        yield from _imports_under(child, folder, for_types or (guards_types and child in node.body))


def _last_name(node: ast.AST) -> str | None:
    """Return "b" for the expression `b` or `a.b`."""
    return getattr(node, "attr", None) or (node.id if isinstance(node, ast.Name) else None)


def _literal_argument(node: ast.AST, functions: tuple[str, ...], position: int) -> str | None:
    """Return the string at that position, if the node calls one of these functions with one."""
    if isinstance(node, ast.Call) and _last_name(node.func) in functions:
        for argument in node.args[position : position + 1]:
            if isinstance(argument, ast.Constant) and isinstance(argument.value, str):
                return argument.value
    return None


def _is_within(name: str, package: str) -> bool:
    return f"{name}.".startswith(f"{package}.")


def check_circles(modules: Modules) -> Iterator[str]:
    """No import circle joins two folders, or more than three files."""
    graph = {name: _dependencies(module, modules) for name, module in modules.items()}
    reach = {name: _reachable(name, graph) for name in graph}
    # Circles that share a file are one circle: each of its files can reach all the others.
    circles = {tuple(sorted(b for b in reach[a] if a in reach[b])) for a in graph}
    for circle in sorted(circles):
        folders = {modules[name].folder for name in circle}
        if len(folders) > 1 or len(circle) > MAX_FILES_IN_A_CIRCLE:
            lines = [f"A circle of {len(circle)} files, in {', '.join(sorted(folders))}:"]
            for name in circle:
                imported = sorted(graph[name].intersection(circle))
                lines.append(f"    {name} -> {', '.join(imported)}".replace(f" {PACKAGE}.", " "))
            yield "\n".join(lines)


def _dependencies(module: Module, modules: Modules) -> set[str]:
    found = set()
    for each in module.imports:
        if each.for_types and (module.name, each.name) in CIRCLE_EXCEPTIONS:
            continue
        found.add(each.module)
        # Importing a module first runs the `__init__` of each folder on the way to it.
        folder = each.module
        while (folder := folder.rpartition(".")[0]) and not _is_within(module.name, folder):
            found.add(folder)
    return found.intersection(modules)


def _reachable(start: str, graph: dict[str, set[str]]) -> set[str]:
    seen, waiting = set(), [start]
    while waiting:
        fresh = graph[waiting.pop()] - seen
        seen |= fresh
        waiting += fresh
    return seen


def check_add_ons(modules: Modules) -> Iterator[str]:
    """contrib/, expose/ and mounts/ import only public names and the seam."""
    public = {each.name: each.target for each in modules[PACKAGE].imports}
    public = {name: public[name] for name in _exported_by(modules[PACKAGE]) if name in public}
    seam = {**SEAM, SEAM_MODULE: _exported_by(modules[SEAM_MODULE])}
    for module in modules.values():
        own = ".".join(module.name.split(".")[:2])
        if own not in ADD_ONS:
            continue
        open_folders = [own, *(f"{PACKAGE}.{folder}" for folder in FOUNDATIONS)]
        for each in module.imports:
            is_open = any(_is_within(each.module, folder) for folder in open_folders)
            if is_open or not _is_within(each.module, PACKAGE):
                continue
            if each.target not in public.values() and each.name not in seam.get(each.module, ()):
                hint = f"; the public one is {public[each.name]}" if each.name in public else ""
                yield f"{module.path}:{each.line}: imports {each.target}{hint}"


def _exported_by(module: Module) -> set[str]:
    """Return the names in a module's literal `__all__`, or else all that it imports."""
    for node in module.tree.body:
        if isinstance(node, ast.Assign) and _last_name(node.targets[0]) == "__all__":
            return set(ast.literal_eval(node.value))
    return {each.name for each in module.imports if each.name}


def check_core(modules: Modules) -> Iterator[str]:
    """server/core/ names no feature."""
    for module in modules.values():
        if _is_within(module.name, CORE):
            for number, line in enumerate(module.text.splitlines(), 1):
                for word in FEATURE_WORDS.findall(line):
                    yield f"{module.path}:{number}: says {word!r}"


def check_private_names(modules: Modules) -> Iterator[str]:
    """Only runtime/internals.py uses the private names of gevent and urllib3."""
    for module in modules.values():
        uses = {(each.line, each.target) for each in module.imports}
        uses.update(_attributes_of_imports(module.tree))
        for line, path in sorted(uses) if module.name != INTERNALS else []:
            library, *parts = path.split(".")
            if library in LIBRARIES and any(map(_is_private, parts)):
                yield f"{module.path}:{line}: uses {path}"


def _is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("__")


def _attributes_of_imports(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """Yield the line and dotted path of each attribute that is reached from an imported name."""
    bound = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                first = alias.name.partition(".")[0]
                bound[alias.asname or first] = alias.name if alias.asname else first
        elif isinstance(node, ast.ImportFrom) and not node.level:
            bound.update({a.asname or a.name: f"{node.module}.{a.name}" for a in node.names})

    def path_of(node: ast.AST) -> str | None:
        if isinstance(node, ast.Name):
            return bound.get(node.id)
        if isinstance(node, ast.Attribute):
            owner, name = path_of(node.value), node.attr
        elif name := _literal_argument(node, ("getattr", "hasattr", "setattr"), 1):
            owner = path_of(node.args[0])
        else:
            return None
        return owner and f"{owner}.{name}"

    for node in ast.walk(tree):
        if not isinstance(node, ast.Name) and (path := path_of(node)):
            yield node.lineno, path
        # ruff lets `super()._name` pass, even where the base class is a library's.
        for base in filter(
            None, map(path_of, node.bases if isinstance(node, ast.ClassDef) else [])
        ):
            for inner in ast.walk(node):
                if isinstance(inner, ast.Attribute) and ast.unparse(inner.value) == "super()":
                    yield inner.lineno, f"{base}.{inner.attr}"


def check_fork_hooks(modules: Modules) -> Iterator[str]:
    """There is only one call of os.register_at_fork."""
    places = [
        f"{module.path}:{node.lineno}: registers a hook"
        for module in modules.values()
        for node in ast.walk(module.tree)
        if _last_name(node) == "register_at_fork"
    ]
    if len(places) > 1:
        yield from places


def main(folder: str) -> int:
    """Print each rule and what breaks it, and return the exit code."""
    modules, code = read_package(Path(folder).resolve()), 0
    for check in (check_circles, check_add_ons, check_core, check_private_names, check_fork_hooks):
        faults = list(check(modules))
        print("BROKEN:" if faults else "Kept:", check.__doc__)
        for fault in faults:
            print(f"  {fault}")
            code = 1
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
