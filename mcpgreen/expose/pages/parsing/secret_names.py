"""Judges which of a page's names, labels and fields are those of secrets."""

from __future__ import annotations

import re

from mcpgreen.expose.pages.parsing.forms import Control
from mcpgreen.expose.patterns import Patterns
from mcpgreen.schema.secret_names import is_secret_name, words_of

MAX_LABEL_LENGTH = 40
_MAX_LABEL_WORDS = 4
# These labels mean a secret. Others, such as "Salt", "Gift token" and "Allen key", are also words.
_SURELY_SECRET = re.compile(
    r"_|^[a-z]+$|\bPIN\b|(?i:passw|pass ?(phrase|code)|pwd|otp|cv[cv]|^secret$|^pin code"
    r"|^connection|(api|access|auth|app|bearer|client|consumer|encryption|private|refresh|secret"
    r"|security|session|shared|signing|ssh|webhook|recovery|backup|seed)"
    r"\W?(key|token|secret|code|phrase|answer))"
)
# One word, which is neither a plain word, a number, a date nor a short code in capitals.
LIKE_A_SECRET = re.compile(
    r"(?=\S*[a-z])(?=\S*[\d_])\S{6,}|[a-z]\S{8,}|(?=\S*[A-Za-z])\S{13,}|\d{12,}"
)
# In a formset's row, or as PHP writes a nested name, the last part is the field's own.
_AROUND_THE_OWN_NAME = re.compile(r"^.*-\d+-|^.*\[(?=[^\]\d])|[\[\]]")
# In a secret's place, these only say whether there is one.
NO_SECRET = frozenset(("", "-", "\u2014", "yes", "no", "true", "false", "none", "set", "not set"))


class SecretNames:
    """Says which names are those of secrets. `show` has the operator's patterns that are not."""

    def __init__(self, show: Patterns) -> None:
        # Of a pattern such as "shop.coupon.secret", a page has only the last part.
        names = [
            pattern.rpartition(".")[2]
            for pattern in show
            if not (pattern.startswith("/") or pattern.endswith(".*"))
        ]
        self._shown = Patterns(names, "--show-secrets")
        for name in names:
            # They have been checked. Until it has matched, a pattern keeps each name that it meets.
            self._shown.note_match(name)

    def has(self, name: str) -> bool:
        """Whether a field's name, a column's heading or a label is a secret's."""
        name = name.strip(" :*")
        if len(name) > 2 * MAX_LABEL_LENGTH or name.count(" ") >= _MAX_LABEL_WORDS:
            return False
        own = _AROUND_THE_OWN_NAME.sub("", name) if "-" in name or "[" in name else name
        return is_secret_name(own) and not self.shows(own)

    def is_sure_of(self, label: str) -> bool:
        """Whether whatever stands under a label is a secret."""
        return self.has(label) and bool(_SURELY_SECRET.search(label.strip(" :*")))

    def labels_a_secret(self, label: str, value: str) -> bool:
        """Whether a value is secret by its label. An everyday word needs one that looks it."""
        if not self.has(label) or value.lower() in NO_SECRET:
            return False
        return self.is_sure_of(label) or bool(LIKE_A_SECRET.fullmatch(value))

    def shows(self, name: str) -> bool:
        """Whether the operator has asked for a name to be shown."""
        return bool(self._shown) and self._shown.matches(name, "_".join(words_of(name)))

    def hides(self, control: Control) -> bool:
        """Whether a control's value is a secret. Boxes and choices are the site's own words."""
        if control.kind == "password":
            return True
        if control.kind in ("date", "datetime-local", "time"):
            return False
        if self.has(control.name):
            return True
        return self.labels_a_secret(control.label, control.value) and not self.shows(control.name)
