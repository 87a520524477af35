"""The part of the main script that a worker does not run: `if __name__ == "__main__":`."""

from __future__ import annotations

import ast
import functools
import linecache
import symtable

_CHECKS = ("__name__ == '__main__'", "'__main__' == __name__")


def is_line_guarded(file: str, line: int) -> bool:
    """Whether a line is under that check."""
    return any(line in lines for lines in _guarded(file)[0])


def is_name_guarded(file: str, name: str) -> bool:
    """Whether a global is given a value under that check."""
    return name in _guarded(file)[1]


@functools.lru_cache(maxsize=1)
def _guarded(file: str) -> tuple[list[range], set[str]]:
    try:
        checks = [
            each
            for each in ast.parse("".join(linecache.getlines(file))).body
            if isinstance(each, ast.If) and ast.unparse(each.test) in _CHECKS
        ]
        source = "\n".join(ast.unparse(statement) for each in checks for statement in each.body)
        symbols = symtable.symtable(source, file, "exec").get_symbols()
    except SyntaxError:
        return [], set()
    return (
        [range(each.lineno, (each.body[-1].end_lineno or 0) + 1) for each in checks],
        {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()},
    )
