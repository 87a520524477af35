"""The formats that a form may ask for. jsonschema checks some only if other packages are there."""

from __future__ import annotations

import datetime
import re

_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_HOUR, _MINUTE = r"([01][0-9]|2[0-3])", r"[0-5][0-9]"
# A browser's picker leaves out the seconds and the zone, which RFC 3339 asks for.
_TIME = rf"[Tt ]{_HOUR}:{_MINUTE}(:({_MINUTE}|60)(\.[0-9]+)?)?([Zz]|[+-]{_HOUR}(:?{_MINUTE})?)?"
_MAILBOX = r'([^\x00-\x20\s"(),:;<>@\[\\\]]+|"[ !#-~]*")'
_LABEL = r"([0-9A-Za-z_-]|[^\x00-\x7f\s])+"
_EMAIL = rf"{_MAILBOX}@({_LABEL}(\.{_LABEL})*|\[[0-9A-Za-z.:]+\])"
# RFC 5321's limits. Matching takes 200 bytes of memory for each character.
_MAX_EMAIL_LENGTH = 320
_URI = r'[A-Za-z][A-Za-z0-9+.-]*:[^\x00-\x20\x7f\s"<>\\]*'


def _is_date(text: str) -> bool:
    try:
        return bool(re.fullmatch(_DATE, text) and datetime.date.fromisoformat(text))
    except ValueError:
        return False


# For each format, whether a string has it.
FORMATS = {
    "date": _is_date,
    "date-time": lambda text: _is_date(text[:10]) and re.fullmatch(_TIME, text[10:]) is not None,
    "email": lambda text: len(text) <= _MAX_EMAIL_LENGTH and bool(re.fullmatch(_EMAIL, text)),
    "uri": lambda text: re.fullmatch(_URI, text) is not None,
}
