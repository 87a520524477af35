"""Judges by its words whether a name is a secret's."""

from __future__ import annotations

import re
from functools import lru_cache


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
_MAX_CACHED_NAME_LENGTH = 100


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
