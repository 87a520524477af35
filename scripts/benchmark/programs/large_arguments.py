"""Tools that take large arguments of many types. Each answers with a figure drawn from them all."""

import datetime
import enum
from dataclasses import dataclass
from typing import Annotated, Literal, Optional, Union
from uuid import UUID

from pydantic import BaseModel, Field
from real_work import take_rows
from typing_extensions import TypedDict


class Node(BaseModel):
    """A recursive model."""

    id: int
    name: str
    children: list["Node"] = []


class Flat(BaseModel):
    """A model of scalars."""

    id: int
    name: str
    price: float
    paid: bool


class Address(BaseModel):
    """A model inside another."""

    city: str
    zip: str


class Nested(BaseModel):
    """A model that holds a model and a list."""

    id: int
    address: Address
    tags: list[str]
    note: Optional[str] = None


class Keyed(TypedDict):
    """The scalars of `Flat`, as a dict."""

    id: int
    name: str
    price: float
    paid: bool


@dataclass
class Sparse:
    """A row whose fields may be left out."""

    id: int
    name: Optional[str] = None
    due: Optional[datetime.date] = None
    count: int = 1


Country = enum.Enum("Country", {f"C{n}": f"c{n}" for n in range(50)})


@dataclass
class Chosen:
    """A row of choices."""

    id: int
    country: Country
    state: Literal["new", "paid", "void"]
    priority: Literal[1, 2, 3]


@dataclass
class Bounded:
    """A row with constraints."""

    id: Annotated[int, Field(ge=0, lt=10**6)]
    code: Annotated[str, Field(pattern="^[A-Z]{2}-[0-9]+$")]
    name: Annotated[str, Field(min_length=1, max_length=40)]


@dataclass
class Stamped:
    """A row of values that travel as text."""

    id: int
    key: UUID
    day: datetime.date
    at: datetime.datetime


@dataclass
class Card:
    """One member of a union of dataclasses."""

    id: int
    kind: Literal["card"]
    last_digits: str


@dataclass
class Transfer:
    """The other member."""

    id: int
    kind: Literal["transfer"]
    account: str


class Click(BaseModel):
    """One member of a union of models."""

    id: int
    kind: Literal["click"]
    x: int


class Press(BaseModel):
    """The other member."""

    id: int
    kind: Literal["press"]
    key: str


class Equals(BaseModel):
    """The leaf of a filter."""

    op: Literal["eq"]
    field: str
    value: Union[int, str]


class And(BaseModel):
    """One member of a recursive union that has no discriminator."""

    op: Literal["and"]
    children: list[Union[Equals, "And", "Or"]]


class Or(BaseModel):
    """The other member that holds the union."""

    op: Literal["or"]
    children: list[Union[Equals, And, "Or"]]


And.model_rebuild()


def _size(node):
    return 1 + sum(map(_size, getattr(node, "children", ())))


def tree(root: Node) -> str:
    """Count the nodes."""
    return str(_size(root))


def search(condition: And) -> str:
    """Count the parts of a filter."""
    return str(_size(condition))


def _adds_ids(name, row_type):
    def tool(rows: list[row_type]) -> str:
        return str(sum(row.id for row in rows))

    tool.__name__ = name
    return tool


def keyed(rows: list[Keyed]) -> str:
    """Add up the ids."""
    return str(sum(row["id"] for row in rows))


def by_name(rows: dict[str, Sparse]) -> str:
    """Add up the ids."""
    return str(sum(row.id for row in rows.values()))


def numbers(values: list[float]) -> str:
    """Add up the numbers."""
    return str(sum(values))


def mixed(values: list[Union[int, float]]) -> str:
    """Add up the numbers."""
    return str(sum(values))


def cells(rows: list[dict[str, Union[str, int, float, bool, None]]]) -> str:
    """Add up the ids."""
    return str(sum(row["id"] for row in rows))


def by_number(values: dict[int, float]) -> str:
    """Add up the keys."""
    return str(sum(values))


def length(text: str) -> str:
    """Measure some text."""
    return str(len(text))


TOOLS = [
    *(take_rows, tree, keyed, by_name, numbers, length, mixed, cells, by_number, search),
    _adds_ids("flat", Flat),
    _adds_ids("nested", Nested),
    _adds_ids("sparse", Sparse),
    _adds_ids("chosen", Chosen),
    _adds_ids("bounded", Bounded),
    _adds_ids("stamped", Stamped),
    _adds_ids("payments", Union[Card, Transfer]),
    _adds_ids("events", Annotated[Union[Click, Press], Field(discriminator="kind")]),
]
