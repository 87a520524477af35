"""Tools that return each kind of value. Each builds it anew, from what a driver would fetch.

Building Pydantic objects is a quarter to a third of `mcp`'s call, and no library can save that. So
the tools whose names start with `ready_` return the same objects each time.
"""

import datetime
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Callable, Optional

from pydantic import BaseModel, computed_field, field_serializer
from real_work import FETCHED, dict_rows
from typing_extensions import TypedDict


class Line(BaseModel):
    """A line of a statement."""

    id: int
    name: str
    amount: Decimal
    due: datetime.date


class Lines(BaseModel):
    """Flat rows."""

    rows: list[Line]


class Payment(BaseModel):
    """What an invoice asks for."""

    amount: Decimal
    due: datetime.date


class Invoice(BaseModel):
    """A row that holds a model, a list and an optional value."""

    id: int
    name: str
    payment: Payment
    tags: list[str]
    note: Optional[str] = None


class Invoices(BaseModel):
    """Nested rows."""

    rows: list[Invoice]


class Node(BaseModel):
    """A recursive model."""

    id: int
    children: list["Node"]


class Event(BaseModel):
    """A row whose class does not say what it holds."""

    id: int
    details: dict[str, Any]


class Events(BaseModel):
    """Rows with open fields."""

    rows: list[Event]


class Price(BaseModel):
    """A row that runs its own code when it is dumped."""

    id: int
    amount: Decimal

    @field_serializer("amount")
    def in_euros(self, amount: Decimal) -> str:
        """Name the currency."""
        return f"{amount} EUR"

    @computed_field
    def is_free(self) -> bool:
        """Whether it costs nothing."""
        return not self.amount


class Prices(BaseModel):
    """Rows with a serializer and a computed field."""

    rows: list[Price]


@dataclass
class Page:
    """A dataclass of Pydantic rows."""

    rows: list[Line]


class Entry(TypedDict):
    """A line of a statement, as a dict."""

    id: int
    name: str
    amount: Decimal
    due: datetime.date


class Entries(TypedDict):
    """Typed dicts."""

    rows: list[Entry]


def line_list() -> list[Line]:
    """Return a bare list of models."""
    return [Line(id=n, name=name, amount=amount, due=due) for n, name, amount, due in FETCHED]


def flat_models() -> Lines:
    """Return flat models."""
    return Lines(rows=line_list())


def nested_models() -> Invoices:
    """Return models within models."""
    rows = [
        Invoice(id=n, name=name, payment=Payment(amount=amount, due=due), tags=["new", "web"])
        for n, name, amount, due in FETCHED
    ]
    return Invoices(rows=rows)


def tree(levels: int = 5) -> Node:
    """Return a tree in which each node has four children: 1,365 nodes in all."""
    return Node(id=levels, children=[tree(levels - 1) for _ in range(4 if levels else 0)])


def open_models() -> Events:
    """Return models with a `dict[str, Any]`."""
    rows = [Event(id=n, details={"name": name, "due": due}) for n, name, _, due in FETCHED]
    return Events(rows=rows)


def serialized_models() -> Prices:
    """Return models that have code of their own."""
    return Prices(rows=[Price(id=n, amount=amount) for n, _, amount, _ in FETCHED])


def models_in_a_dataclass() -> Page:
    """Return models inside something else."""
    return Page(line_list())


def typed_dicts() -> Entries:
    """Return typed dicts."""
    return dict_rows()


def long_text() -> str:
    """Return 5 MB of text."""
    return _TEXT


def _ready(build: Callable[[], Any]) -> Callable[[], Any]:
    value = build()

    def tool() -> Any:
        return value

    tool.__name__ = f"ready_{build.__name__}"
    tool.__annotations__["return"] = build.__annotations__["return"]
    return tool


_TEXT = 'A line of "text".\n' * 277_778
IMAGE = bytes(range(256)) * 19_532
_OF_MODELS = [line_list, flat_models, nested_models, tree]
_OF_OTHER_MODELS = [open_models, serialized_models, models_in_a_dataclass]
TOOLS = [*_OF_MODELS, *map(_ready, _OF_MODELS + _OF_OTHER_MODELS), typed_dicts, long_text]
