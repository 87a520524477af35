"""Adds rows to a form, as the script behind "Add another" would.

A row's fields are named like `lines-0-amount`. A page says what a new row has in one of two ways:

- As Django does. A hidden `lines-TOTAL_FORMS` counts the rows, and a template's fields have
  `__prefix__` for a number. With no template, a new row is a copy of the last.
- As WTForms' lists do in Flask-Admin. The element whose id is `lines` has a template as escaped
  text, whose fields are named like `amount`. Nothing counts the rows.
"""

from __future__ import annotations

import dataclasses
import html
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from selectolax.lexbor import LexborNode

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.parsing.document import parse
from mcpgreen.expose.pages.parsing.forms import (
    BUTTON_KINDS,
    CHECKED_KINDS,
    CONTROLS,
    Control,
    Form,
    attach_labels,
    read_control,
)
from mcpgreen.expose.pages.parsing.scripts import inline_scripts, strings_in

PLACEHOLDER = "__prefix__"
COUNTER_ENDING = "-TOTAL_FORMS"
ROW_FIELD = re.compile(r"(.+)-(\d{1,6})-(.+)")
# A list of single fields has names like `phones-0`.
_ROW_OR_ITEM = re.compile(r"(.+)-(\d{1,6})(?:-.+)?")
# Django's own limit, where a page states none.
_MAX_ROWS = 1000
_TAG_OF_A_CONTROL = re.compile(r"<(input|select|textarea)\s")


class Rows:
    """The rows of a form whose names begin with `prefix`."""

    def __init__(self, form: Form, prefix: str) -> None:
        self._form = form
        self.prefix = prefix

    @property
    def row_count(self) -> int:
        """How many rows it has, which is also the number of the next."""
        raise NotImplementedError

    @property
    def max_rows(self) -> int:
        """How many rows the site allows."""
        return _MAX_ROWS

    @property
    def is_full(self) -> bool:
        """Whether the site allows no further row."""
        return self.row_count >= self.max_rows

    def new_row(self, number: int | None = None) -> list[Control]:
        """Return the controls of a row, by default the next; none if the page does not say."""
        start = f"{self.prefix}-{self.row_count if number is None else number}"
        return [
            dataclasses.replace(
                control,
                name=f"{start}-{control.name}" if control.name else start,
                options=[dataclasses.replace(option) for option in control.options],
                form=self._form,
            )
            for control in self._template
        ]

    def add_rows(self, count: int) -> None:
        """Add the next rows to the form. Raises ToolError if it cannot have them."""
        numbers = range(self.row_count, self.row_count + count)
        if not self._template:
            raise ToolError(
                f"The page offers no further row of {self.prefix}: it has none to copy. Fill in "
                "only the rows that it shows, or look for a page that adds one."
            )
        if numbers.stop > self.max_rows:
            raise ToolError(f"The site allows no more rows of {self.prefix} than {self.max_rows}.")
        place = self._end()
        self._form.controls[place:place] = [
            control for number in numbers for control in self.new_row(number)
        ]

    @cached_property
    def _template(self) -> list[Control]:
        """The controls of a new row. Their names lack the prefix and the number."""
        raise NotImplementedError

    def _end(self) -> int:
        """Return the index, among the form's controls, at which new rows go."""
        raise NotImplementedError


class Formset(Rows):
    """Rows as Django has them. `counter` is their TOTAL_FORMS."""

    def __init__(self, form: Form, counter: Control) -> None:
        super().__init__(form, counter.name.removesuffix(COUNTER_ENDING))
        self._counter = counter

    @property
    def row_count(self) -> int:
        return _number(self._counter.value, 0)

    @property
    def max_rows(self) -> int:
        return self._setting("MAX_NUM_FORMS", _MAX_ROWS)

    def add_rows(self, count: int) -> None:
        super().add_rows(count)
        self._counter.value = str(self.row_count + count)

    @cached_property
    def _template(self) -> list[Control]:
        start = f"{self.prefix}-{PLACEHOLDER}-"
        template = _row(self._form.named_like(start), start) or self._template_in_text(start)
        if all(control.is_disabled for control in template):
            # That only keeps the template itself from being sent.
            for control in template:
                control.is_disabled = False
        return template or self._last_row()

    def _end(self) -> int:
        own = re.compile(rf"{re.escape(self.prefix)}-(\d+-|[A-Z_]+$)")
        controls = self._form.controls
        return 1 + max(index for index, each in enumerate(controls) if own.match(each.name))

    def _template_in_text(self, start: str) -> list[Control]:
        for source in self._sources():
            if start in source and (row := _row(_controls_in(source), start)):
                return row
        return []

    def _sources(self) -> Iterator[str]:
        """Give the HTML that the page keeps for scripts, and then that in their own strings."""
        yield from self._form.templates
        for script in inline_scripts(self._form.node.parser):
            if PLACEHOLDER in script:
                yield "".join(each for each in strings_in(script) if "<" in each)

    def _last_row(self) -> list[Control]:
        number = self.row_count - 1
        start = f"{self.prefix}-{number}-"
        row = _row(self._form.named_like(start), start)
        # A row that was stored has a record's values. Any other has the defaults.
        if number < self._setting("INITIAL_FORMS", 0):
            return [_emptied(control) for control in row]
        return row

    def _setting(self, name: str, default: int) -> int:
        found = self._form.named_like(f"{self.prefix}-{name}")
        return _number(found[0].value, default) if found else default


class FieldList(Rows):
    """Rows as WTForms has them. The text in `holder` is the HTML of a new one."""

    def __init__(self, form: Form, prefix: str, holder: LexborNode) -> None:
        super().__init__(form, prefix)
        self.holder = holder

    @property
    def row_count(self) -> int:
        start = f"{self.prefix}-"
        rests = [each.name.removeprefix(start) for each in self._form.named_like(start)]
        return 1 + max((_number(rest.partition("-")[0], -1) for rest in rests), default=-1)

    @cached_property
    def _template(self) -> list[Control]:
        controls = _controls_in(self.holder.text())
        return _row([each for each in controls if "name" in each.attributes], "")

    def _end(self) -> int:
        indexes = {control.node.mem_id: index for index, control in enumerate(self._form.controls)}
        end = 0
        for node in self._form.node.traverse():
            if node.mem_id == self.holder.mem_id:
                break
            end = indexes.get(node.mem_id, end - 1) + 1
        return end


def formsets_of(form: Form) -> dict[str, Rows]:
    """Return the rows that a form may be given more of, by their prefixes."""
    found: dict[str, Rows] = {rows.prefix: rows for rows in field_lists_of(form)}
    for control in form.controls:
        if control.name.endswith(COUNTER_ENDING) and not control.is_withheld:
            formset = Formset(form, control)
            found[formset.prefix] = formset
    return found


def field_lists_of(form: Form) -> list[FieldList]:
    """Return a FieldList for each template that a form has as escaped text."""
    found = []
    for holder in form.node.css("div[class*=template]"):
        prefix = holder.parent.id if holder.parent else None
        is_only_text = next(holder.iter(), None) is None
        if prefix and is_only_text and _TAG_OF_A_CONTROL.search(holder.text()):
            found.append(FieldList(form, prefix, holder))
    return found


def row_of(key: str) -> tuple[str, int] | None:
    """Return the prefix and the number in a name such as `lines-0-amount`."""
    found = _ROW_OR_ITEM.fullmatch(key)
    return None if found is None else (found[1], int(found[2]))


def add_named_rows(form: Form, keys: list[str]) -> None:
    """Add each row that a key names and its formset lacks. Raises ToolError if it cannot be."""
    numbers: dict[str, set[int]] = {}
    for prefix, number in filter(None, map(row_of, keys)):
        numbers.setdefault(prefix, set()).add(number)
    for prefix, rows in formsets_of(form).items() if numbers else ():
        first = rows.row_count
        new = sorted(number for number in numbers.get(prefix, ()) if number >= first)
        for expected, number in enumerate(new, first):
            if number != expected:
                raise ToolError(f"The next row of {prefix} is {expected}, and not {number}.")
        if new:
            rows.add_rows(len(new))


def _row(controls: Iterable[Control], start: str) -> list[Control]:
    """Return copies of the fields whose names begin with `start`, less that."""
    return [
        dataclasses.replace(control, name=control.name.removeprefix(start))
        for control in controls
        if control.name.startswith(start) and control.kind not in BUTTON_KINDS
    ]


def _controls_in(source: str) -> list[Control]:
    if not _TAG_OF_A_CONTROL.search(source):
        source = html.unescape(source)
    root = parse(re.sub(r"</?template\b[^>]*>", "", source)).body
    if root is None:
        return []
    controls = {node.mem_id: read_control(node) for node in root.css(CONTROLS)}
    attach_labels(root, controls)
    return list(controls.values())


def _emptied(control: Control) -> Control:
    options = [dataclasses.replace(each, is_selected=not each.value) for each in control.options]
    value = control.value if control.kind in CHECKED_KINDS else ""
    return dataclasses.replace(control, value=value, options=options, is_checked=False)


def _number(text: str, default: int) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else default
