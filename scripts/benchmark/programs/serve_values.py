"""The tools of `returned_values.py` on mcpgreen, and the options that a result may meet."""

import fractions

import pandas
from real_work import FETCHED, dataclass_rows, dict_rows, json_rows
from returned_values import IMAGE, TOOLS, flat_models

from mcpgreen import Image, Server

_FRAME = pandas.DataFrame(
    [(n, name, float(amount), pandas.Timestamp(due)) for n, name, amount, due in FETCHED] * 10,
    columns=["id", "name", "amount", "due"],
)
_NEVER_REACHED = 200_000


def image() -> Image:
    """Return a picture of 5 MB."""
    return Image(IMAGE)


def frame() -> pandas.DataFrame:
    """Return 10,000 rows."""
    return _FRAME


def frame_to_json() -> str:
    """Return the same, as pandas writes it."""
    return _FRAME.to_json(orient="records", date_format="iso", date_unit="s")


def generated_rows():
    """Yield the rows one by one."""
    yield from dict_rows()["rows"]


def make_server() -> Server:
    """Make a server with every tool."""
    made = Server("bench")
    for function in [*TOOLS, image, frame, frame_to_json]:
        made.tool(function)
    for function in (dataclass_rows, dict_rows, json_rows, generated_rows):
        made.tool(function)
    for function in (dataclass_rows, dict_rows, json_rows, generated_rows, flat_models):
        made.tool(function, name=f"limited_{function.__name__}", max_result_bytes=_NEVER_REACHED)
    made.tool(dict_rows, name="cut_dict_rows", max_result_bytes=50_000)
    return made


plain = make_server()
with_encoder = make_server()
with_encoder.encoder(fractions.Fraction, float)
with_middleware = make_server()
with_middleware.middleware(lambda call, proceed: proceed())
