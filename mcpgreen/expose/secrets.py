"""Judges by its words whether a name is a secret's, and blanks secrets in data and in text.

It knows no framework. `pages/` applies it to HTML, and `contrib/django/` to a site's models.
"""

from __future__ import annotations

import contextlib
import json
import re
from functools import lru_cache
from typing import Any, Callable

HIDDEN = "[hidden]"
HIDDEN_HASH = "[a password hash]"
# Of a pair such as {"name": "API_KEY", "value": ...}, the fields that may name the value.
NAMING_FIELDS = ("name", "key")


def _set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


_SECRET_WORDS = _set_of(
    "authorization bearer cookie cookies credential credentials creds cvc cvv dsn jwt mnemonic otp "
    "passcode passphrase passwords pin pw pwd salt secrets sessionid totp"
)
# These count at the end of a longer word too, as in `dbpassword`.
_SECRET_ENDINGS = re.compile(
    r"(password|passwd|secret|token|(access|api|auth|priv|private|secret|session)keys?)$"
)
# These words are secrets only after one of the given ones.
_SECRET_AFTER = {
    "answer": _set_of("security"),
    "code": _set_of(
        "access activation auth backup device factor login mfa recovery reset security verification"
    ),
    "codes": _set_of("access backup mfa recovery scratch"),
    "data": _set_of("session"),
    "header": _set_of("auth"),
    "id": _set_of("secret session"),
    "keys": _set_of("access api encryption private secret signing ssh"),
    "phrase": _set_of("pass recovery seed"),
    "seed": _set_of("hotp mfa wallet"),
    "string": _set_of("conn connection"),
    "tokens": _set_of("access api auth bearer oauth refresh session"),
    "url": _set_of("reset secret"),
}
# These words are secrets after any word but the given ones: there is no list of all that has a key.
_SECRET_UNLESS_AFTER = {
    "key": _set_of(
        "answer asset blob bucket cache category column composite config content dedup dedupe "
        "event external feature field file flag foreign group hot i18n idempotency image index "
        "issue item label lock lookup map menu message meta metric natural object option order "
        "ordering page parent partition primary project pub public publishable range resource "
        "routing row s3 search section setting shard shortcut site slug sort sorting source status "
        "storage surrogate tag task template ticket translation type unique"
    ),
    "pass": _set_of("annual boarding bus day first gate guest last must season second ski"),
    "auth": _set_of("last"),
}
# A name that starts or ends with one of these tells about a secret, and does not hold it.
_METADATA_PREFIXES = _set_of(
    "allow can enable has is max min must needs num require requires total use uses"
)
_METADATA_SUFFIXES = _set_of(
    "age algorithm amount at attempts backend balance budget by changed cost count created date "
    "days description enabled endpoint expiration expired expires expiry format id ids kind label "
    "length lifetime limit method minutes mode name on policy price provider rate required scope "
    "scopes seconds size state status strength symbol time timeout ttl type until updated uri url "
    "usage used user username version"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*")
_LAST_DIGITS = re.compile(r"(?<=[a-z]{2})\d+$")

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
_MAX_CACHED_NAME_LENGTH = 100
_KEPT_DIGITS = re.compile(r'"\\u0000number ([\d.eE+-]+)"')

# Is given each secret that is blanked.
OnSecret = Callable[[Any], object]
# Says whether a name is a secret's.
IsSecret = Callable[[str], bool]


def words_of(name: str) -> list[str]:
    """Split a name such as `smtp_password`, `apiKey` or `X-API-Key` into lower-case words."""
    return [word.lower() for word in _WORD.findall(name)]


def is_secret_name(name: str) -> bool:
    """Whether a name is a secret's, as `api_key` is and `sort_key` and `token_count` are not."""
    # Each row of a result repeats the same few names.
    return _judge_short_name(name) if len(name) <= _MAX_CACHED_NAME_LENGTH else _judge_name(name)


def _judge_name(name: str) -> bool:
    # The digit of `password2` says nothing, but that of `s3` does.
    words = [_LAST_DIGITS.sub("", word) for word in words_of(name)]
    if not words:
        return False
    if len(words) > 1 and words[-2] in _SECRET_AFTER.get(words[-1], ()):
        return True
    if words[0] in _METADATA_PREFIXES or words[-1] in _METADATA_SUFFIXES:
        return False
    for before, word in zip(["", *words], words):
        if word in _SECRET_WORDS or _SECRET_ENDINGS.search(word):
            return True
        if before in _SECRET_AFTER.get(word, ()):
            return True
        if before and word in _SECRET_UNLESS_AFTER and before not in _SECRET_UNLESS_AFTER[word]:
            return True
    return words in (["pass"], ["auth"], ["key", "hash"], ["key", "digest"])


_judge_short_name = lru_cache(4096)(_judge_name)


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
