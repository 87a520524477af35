"""Tells from a sentence's words whether it reports a refusal or a success.

Markup comes first, since it is the same in every language. These English words decide only where a
site has none, or only colours its text.
"""

from __future__ import annotations

import re

_DONE = (
    "saved|updated|added|created|deleted|removed|sent|stored|recorded|approved|cancell?ed|imported"
)
_SUCCESS = re.compile(rf"\b(success(ful(ly)?)?|thank you|thanks|{_DONE})\b", re.IGNORECASE)
# "Not saved", "deleted by another user" and "must be approved" report no success.
_NOT_DONE = re.compile(
    r"(\b(not|no|nothing|never|only|be|already|another|since|if|when|while|before|unless)"
    r"|n['\u2019]t)\b"
    rf".*\b(success|{_DONE})"
    rf"|\b({_DONE})\b.*\b(by|since|meanwhile|elsewhere|is|must|should|cannot)\b",
    re.IGNORECASE,
)
_OPENS_WITH_FAILURE = re.compile(
    r"\W*(((\w+ )?error|err|fail(ed|ure)?)( ?#?\d+)?\s*([:!.,-]|$)|sorry\b|oops\b|an error\b"
    r"|there (was|were|is|are) (an? |some |\d+ )?(error|problem)|(access|permission) denied)",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"\b(could ?n[o'\u2019]t|can ?not|can['\u2019]t|unable to|not enough|duplicate (entry|key)"
    r"|(is|are) (required|missing|too|taken)"
    r"|(must|should|may) not|not (be )?(valid|allowed|permitted)"
    rf"|not (been )?({_DONE})|already (exists?|in use|(been )?taken)|do(es)? not (match|have|allow)"
    r"|please (correct|fix)|try again|went wrong|constraint (failed|violation))\b",
    re.IGNORECASE,
)
# A record may be these too, as in "Leave request denied."
_FAULT = re.compile(r"\b(failed|denied|declined|invalid|incorrect|wrong)\b", re.IGNORECASE)
# A record's name in quotes, and a count such as "0 failed", say nothing of the request.
_QUOTED_OR_COUNTED = re.compile(
    r"""(?<!\w)['"\u2018\u201c][^'"\u2019\u201d]{1,200}['"\u2019\u201d](?!\w)"""
    r"|(^|(?<=[,;:] ))\d+ (\w+ ){0,3}(failed|denied|declined|invalid)\b"
)
# These are also how a site gives instructions, so they count only beside a form that came back.
_DEMAND = re.compile(r"\b(must|should be|please (enter|fill|select|choose))\b", re.IGNORECASE)
_CONFIRMATION = re.compile(
    r"\bare you sure\b|\b(be (undone|reversed|restored|recovered)|undo|irreversible)\b"
    r"|\bsaved yet\b",
    re.IGNORECASE,
)


def says_success(text: str) -> bool:
    """Whether a sentence says that something was done, as "Order 7 deleted." does."""
    # In "Saved, but no mail was sent" and "Upload failed. File removed.", the first counts.
    for clause in re.split("[.,;!]", _QUOTED_OR_COUNTED.sub("", text)):
        if _REFUSAL.search(clause) or _FAULT.search(clause):
            return False
        if _SUCCESS.search(clause):
            return not (_NOT_DONE.search(clause) or opens_with_failure(text))
    return False


def opens_with_failure(text: str) -> bool:
    """Whether a text begins as "Error: no stock" does, and "Error report saved" does not."""
    return bool(_OPENS_WITH_FAILURE.match(text))


def says_refusal(text: str, is_beside_its_form: bool = False) -> bool:
    """Whether a sentence says that something was not done, or why."""
    if says_success(text) or asks_to_confirm(text):
        return False
    words = _QUOTED_OR_COUNTED.sub("", text)
    is_a_demand = is_beside_its_form and _DEMAND.search(words)
    return bool(says_plain_refusal(text) or _FAULT.search(words) or is_a_demand)


def says_plain_refusal(text: str) -> bool:
    """Whether a sentence has words for a refusal that would hardly describe a record."""
    return opens_with_failure(text) or bool(_REFUSAL.search(_QUOTED_OR_COUNTED.sub("", text)))


def asks_to_confirm(text: str) -> bool:
    """Whether a sentence warns of a step that has yet to be taken."""
    return bool(_CONFIRMATION.search(text))
