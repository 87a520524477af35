"""Blanks secrets in data and in text. `schema/secret_names.py` says which names are secrets'.

It knows no framework. `pages/` applies it to HTML, and `contrib/django/` to a site's models.
"""

from __future__ import annotations

import contextlib
import json
import re
from typing import Any, Callable

from mcpgreen.schema.secret_names import is_secret_name

HIDDEN = "[hidden]"
HIDDEN_HASH = "[a password hash]"
# Of a pair such as {"name": "API_KEY", "value": ...}, the fields that may name the value.
NAMING_FIELDS = ("name", "key")


# As Django's hashers write them, and as crypt and Werkzeug do.
_HASH = re.compile(
    r"\b(pbkdf2_\w+|argon2|bcrypt\w*|scrypt|(unsalted_)?(md5|sha1)|crypt)\$[\w$./+=,-]{20,}"
    r"|\$(2[aby]|argon2\w*|[156y])\$[\w$./+=,-]{20,}"
    r"|\b(pbkdf2|scrypt):[\w:]{1,30}\$[\w$./+=]{20,}"
)
_PASSWORD_IN_A_URL = re.compile(r"(://[^\s/:@]*:)([^\s/@]+)(?=@)")
# `"name": `, `"name" = `, `name = `, `<name>` and an Authorization header.
# A bare `name: ` is too often prose.
_NAME_IN_TEXT = re.compile(
    r"""["'`]([\w -]{1,64})["'`]\s{0,4}(?::|=>|=(?!=))\s{0,4}"""
    r"""|(?<![\w-])([\w-]{1,64})(?:=| {1,4}= {0,4})"""
    r"|<([\w-]{1,64})>|\b(Authorization): \w+ "
)
# A text with none of these is no JSON, and has neither such a name nor a URL. Few texts have one.
_SIGN_OF_A_SECRET = re.compile(r"""[=<{\[:](?:(?<!:)|//|(?<=[\s"'`]:)|(?<=Authorization:))""")
_VALUE_IN_TEXT = re.compile(
    r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.|'')*)'|([^\s&;,"'<{}()\[\]]+)"""
)
_KEPT_DIGITS = re.compile(r'"\\u0000number ([\d.eE+-]+)"')

# Is given each secret that is blanked.
OnSecret = Callable[[Any], object]
# Says whether a name is a secret's.
IsSecret = Callable[[str], bool]


def blank(value: Any) -> Any:
    """Return HIDDEN for a secret's value, unless that is empty or boolean, and so no secret."""
    if value is None or isinstance(value, bool) or value in ("", [], {}):
        return value
    return HIDDEN


def blank_hashes(text: str) -> str:
    """Replace each password hash in a text."""
    return _HASH.sub(HIDDEN_HASH, text) if "$" in text else text


def blank_inside(
    data: Any, on_secret: OnSecret = lambda secret: None, is_secret: IsSecret = is_secret_name
) -> Any:
    """Blank the named secrets at any depth of JSON data or text. `on_secret` is given each."""
    if isinstance(data, str):
        has_a_sign = _SIGN_OF_A_SECRET.search(data)
        return _blank_in_text(data, on_secret, is_secret) if has_a_sign else data
    if isinstance(data, list):
        return [blank_inside(item, on_secret, is_secret) for item in data]
    if not isinstance(data, dict):
        return data
    blanked = {}
    for key, item in data.items():
        name = str(key)
        if is_secret(name) or (name.lower() == "value" and _names_a_secret(data, is_secret)):
            on_secret(item)
            blanked[key] = blank(item)
        else:
            blanked[key] = blank_inside(item, on_secret, is_secret)
    return blanked


def _names_a_secret(pair: dict[Any, Any], is_secret: IsSecret) -> bool:
    """Whether an object is like {"name": "API_KEY", "value": ...}."""
    names = [item for key, item in pair.items() if str(key).lower() in NAMING_FIELDS]
    return any(isinstance(name, str) and is_secret(name) for name in names)


def _number_of(digits: str) -> float | str:
    """Return a JSON number as a float or, if that would change it, as text that is marked."""
    return float(digits) if repr(float(digits)) == digits else f"\0number {digits}"


def _blank_in_text(text: str, on_secret: OnSecret, is_secret: IsSecret) -> str:
    """Blank the named secrets in a text, which may be JSON, and any password in a URL."""
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            data = json.loads(text, parse_float=_number_of)
            blanked = blank_inside(data, on_secret, is_secret)
            if blanked == data:
                return text
            return _KEPT_DIGITS.sub(r"\1", json.dumps(blanked, ensure_ascii=False))
    for _, password in _PASSWORD_IN_A_URL.findall(text):
        on_secret(password)
    text = _PASSWORD_IN_A_URL.sub(rf"\1{HIDDEN}", text)
    pieces = []
    # How much of the text is in `pieces`.
    done = 0
    for name in _NAME_IN_TEXT.finditer(text):
        if name.start() < done or not is_secret(name[name.lastindex or 0]):
            continue
        value = _VALUE_IN_TEXT.match(text, name.end())
        if value is not None and value[0] != "NULL":
            start, end = value.span(value.lastindex or 0)
            on_secret(text[start:end])
            pieces += [text[done:start], blank(text[start:end])]
            done = end
    return "".join(pieces) + text[done:]
