"""Watches what a page's queries read, what they compare, and what they select into no record.

A search, a filter or an ordering by a secret would give it away a letter at a time. Any view may
do that, under any parameter, so it is the query that is judged.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache, wraps
from typing import Any

from django.db.models import F, Lookup, Value
from django.db.models.expressions import Col
from django.db.models.sql import Query
from django.db.models.sql.compiler import SQLCompiler

from mcpgreen.contrib.django.admin.policy import columns_in
from mcpgreen.contrib.django.pages.findings import Findings, current_findings, unwatched
from mcpgreen.contrib.site_pages import COMPARES_A_SECRET, came_from

# A form may look up a secret that its user knows, or check that a new one is unique.
_WHOLE_COMPARISONS = ("exact", "iexact", "in")
# In the SQL that Django writes, which may have a column or a keyword of a table's name.
_TABLE = re.compile(r"""\b(?:from|join)\s+["`]?(\w+)|\b(\w+)["`]?\.""")


@cache
def watch_queries() -> None:
    """Patch Django's compiler, once, to show our requests' queries to their Findings."""
    execute_sql, results_iter = SQLCompiler.execute_sql, SQLCompiler.results_iter

    @wraps(execute_sql)
    def judge_and_execute(compiler: Any, *args: Any, **kwargs: Any) -> Any:
        findings = current_findings.get()
        if findings is None or not findings.is_in_view:
            return execute_sql(compiler, *args, **kwargs)
        _judge(findings, compiler.query)
        outer, findings.compiler = findings.compiler, compiler
        try:
            result = execute_sql(compiler, *args, **kwargs)
        finally:
            findings.compiler = outer
        # The one row of `aggregate` does not pass through `results_iter`.
        if type(result) is tuple:
            list(_noting_secrets(findings, compiler, [result]))
        return result

    @wraps(results_iter)
    def watched_results(compiler: Any, *args: Any, **kwargs: Any) -> Any:
        rows = results_iter(compiler, *args, **kwargs)
        findings = current_findings.get()
        return rows if findings is None else _noting_secrets(findings, compiler, rows)

    SQLCompiler.execute_sql, SQLCompiler.results_iter = judge_and_execute, watched_results


def note_tables(tables: dict[str, Any], execute: Any, sql: Any, *arguments: Any) -> Any:
    """An `execute_wrapper` that notes each query of `tables`, which are left out."""
    findings = current_findings.get()
    if findings is not None and findings.is_in_view:
        compiler = findings.compiler
        names = _tables_read(str(sql), is_by_hand=compiler is None).intersection(tables)
        if names and compiler is not None and compiler.query.select_related:
            # The admin joins each relation in its list. Those records count only if they are read.
            query = compiler.query.clone()
            query.select_related = False
            query.clear_deferred_loading()
            own_sql = query.get_compiler(connection=compiler.connection).as_sql()[0]
            names &= _tables_read(own_sql, is_by_hand=False)
        findings.excluded += [tables[name] for name in sorted(names)]
    return execute(sql, *arguments)


def _tables_read(sql: str, is_by_hand: bool) -> set[str]:
    """Return words that include the name of each table that a statement selects from."""
    sql = sql.lower()
    if "select" not in sql:
        return set()
    if is_by_hand:
        return set(re.findall(r"\w+", sql))
    return {name for names in _TABLE.findall(sql) for name in names}


def _model_of(query: Any, field: Any) -> Any:
    """Return a column's model. A proxy's columns are its parent's, which a pattern may not fit."""
    return query.model if query.model and issubclass(query.model, field.model) else field.model


def _fields_in(expression: Any) -> list[Any]:
    """Return the models' fields that an expression reads. A subquery's columns are no model's."""
    return [field for field, _ in columns_in(expression, []) if hasattr(field, "model")]


def _judge(findings: Findings, query: Any) -> None:
    # A proxy has no table of its own for `note_tables` to see.
    if query.model and query.model._meta.proxy and findings.policy.excludes(query.model):
        findings.excluded.append(query.model)
    request = findings.request
    # To parse the body before the view does would use it up.
    form = vars(request).get("_post")
    if not (form or request.GET):
        return
    asked = [value for _, values in request.GET.lists() for value in values]
    posted = [value for _, values in form.lists() for value in values] if form else []
    with unwatched():
        if _filters_by_a_secret(findings, query, asked, posted):
            findings.refusal = COMPARES_A_SECRET
        if asked and _sorts_by_a_secret(findings, query, asked):
            findings.refusal = COMPARES_A_SECRET


def _filters_by_a_secret(
    findings: Findings, query: Any, asked: list[str], posted: list[str]
) -> bool:
    """Whether a query compares a secret with something that the caller has sent."""
    policy = findings.policy
    for lookup in _lookups_in(query):
        if all(_is_a_plain_key(findings, field) for field in _fields_in(lookup.lhs)):
            continue
        given = asked if lookup.lookup_name in _WHOLE_COMPARISONS else asked + posted
        if came_from(_constants_in(lookup.rhs), given) and policy.secrets_in(
            query.model or object, lookup.lhs
        ):
            return True
    return False


def _is_a_plain_key(findings: Findings, field: Any) -> bool:
    """Whether a field is a record's number. Any small number may be in a query string by chance."""
    target = getattr(field, "target_field", field)
    return bool(target.primary_key) and not findings.policy.holds_secret(target.model, target)


def _sorts_by_a_secret(findings: Findings, query: Any, asked: list[str]) -> bool:
    """Whether the caller has had a query sorted by a secret. The site's own order may be any."""
    request, policy = findings.request, findings.policy
    admin = getattr(request.resolver_match.func, "model_admin", None)
    # The admin takes the numbers of columns, and puts those before its own order.
    numbers = request.GET.get("o", "") if getattr(admin, "model", None) is query.model else ""
    chosen_count = len(numbers.split(".")) if numbers else 0
    for index, ordering in enumerate(query.order_by):
        for name in _names_in(ordering):
            if index >= chosen_count and not came_from([name.rpartition("__")[2]], asked):
                continue
            if name in query.annotations and policy.secrets_in(
                query.model, query.annotations[name]
            ):
                return True
            if not policy.can_compare(query.model, name):
                return True
    return False


def _names_in(ordering: Any) -> Iterator[str]:
    """Yield the paths of the fields in an argument of `order_by`."""
    if isinstance(ordering, (str, F)):
        yield str(getattr(ordering, "name", ordering)).lstrip("-")
    for part in _parts_of(ordering):
        yield from _names_in(part)


def _parts_of(node: Any) -> Iterable[Any]:
    if isinstance(node, Query):
        return [node.where, *node.annotations.values(), *node.combined_queries]
    if isinstance(node, Lookup):
        return [node.lhs, node.rhs]
    return node.get_source_expressions() if hasattr(node, "get_source_expressions") else ()


def _lookups_in(node: Any) -> Iterator[Any]:
    if isinstance(node, Lookup):
        yield node
    for part in _parts_of(node):
        yield from _lookups_in(part)


def _constants_in(node: Any) -> Iterator[Any]:
    """Yield the plain values in the right side of a comparison."""
    if isinstance(node, Value):
        yield node.value
    elif isinstance(node, (dict, list, tuple, set)):
        for item in node.values() if isinstance(node, dict) else node:
            yield from _constants_in(item)
    elif not hasattr(node, "resolve_expression"):
        yield node
    elif not isinstance(node, Query):
        for part in _parts_of(node):
            yield from _constants_in(part)


def _noting_secrets(findings: Findings, compiler: Any, rows: Iterable[Any]) -> Iterable[Any]:
    """Return a query's rows. Any secret in a column that is no record's is noted as it passes."""
    query, policy = compiler.query, findings.policy
    if query.default_cols and not query.annotation_select:
        return rows
    # By the index of a column: its fields that may hold a secret, and whether it is that alone.
    watched = []
    for index, (expression, _, alias) in enumerate(compiler.select or ()):
        if not query.default_cols or alias in query.annotation_select:
            for field in _fields_in(expression):
                model = _model_of(query, field)
                if policy.may_hide(model, field):
                    watched.append((index, model, field, isinstance(expression, Col)))
    if not watched:
        return rows
    conditions = [each for lookup in _lookups_in(query) for each in _constants_in(lookup.rhs)]

    def note(row: Any) -> Any:
        for index, model, field, is_whole in watched:
            # A count or a test of a secret is no secret.
            if is_whole or isinstance(row[index], str):
                others = [*row[:index], *row[index + 1 :], *conditions]
                names = others if policy.naming_fields(model, field) else []
                findings.note_value(model, field, row[index], names)
        return row

    return map(note, rows)
