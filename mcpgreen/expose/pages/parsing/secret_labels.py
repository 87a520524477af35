"""Finds the fields and the texts on a page that are secret by what stands beside them."""

from __future__ import annotations

from itertools import islice

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.parsing.document import Document
from mcpgreen.expose.pages.parsing.forms import Control, Forms
from mcpgreen.expose.pages.parsing.secret_names import (
    LIKE_A_SECRET,
    MAX_LABEL_LENGTH,
    NO_SECRET,
    SecretNames,
)
from mcpgreen.expose.pages.parsing.tree import next_with_content
from mcpgreen.expose.secrets import HIDDEN, NAMING_FIELDS

# A label has no more nodes than this in it.
_MAX_LABEL_NODES = 12
_NEXT_LABELS = ("th", "dt", "label")
_LABELS = "label, dt, th, b, strong, td:first-child, [class*=label]"


def secret_settings(forms: Forms, names: SecretNames) -> set[Control]:
    """Return each field that is the `value` beside a `name` such as "smtp_password"."""
    controls = forms.controls.values()
    secret = {
        (control.form, f"{control.name.removesuffix(ending)}value")
        for control in controls
        if control.name.endswith(NAMING_FIELDS) and names.has(control.value)
        for ending in NAMING_FIELDS
    }
    return {each for each in controls if (each.form, each.name) in secret} if secret else set()


def blank_labelled_values(document: Document, forms: Forms, names: SecretNames) -> set[Control]:
    """Blank the text that follows a label such as "API key". Returns the fields that follow one."""
    secret: set[Control] = set()
    for label in document.body.css(_LABELS):
        words = _short_text(label)
        if len(words) < 2 or not names.has(words) or label.mem_id in forms.labels:
            continue
        value = next_with_content(label)
        if value is None or label.css_first("a") is not None or value.tag in _NEXT_LABELS:
            continue
        controls = [] if value.is_text_node else forms.inside(value)
        unlabelled = [each for each in controls if not each.has_label_element]
        secret.update(each for each in unlabelled if names.labels_a_secret(words, each.value))
        is_sure = names.is_sure_of(words) and _stands_as_a_label(label, words, value)
        _blank_in(value, is_all_secret=is_sure and not controls)
    return secret


def _short_text(node: LexborNode) -> str:
    """Return an element's text if it may be a label's. A layout's cell holds the whole page."""
    child = node.first_child
    is_plain = child is None or (child.is_text_node and child.next is None)
    if not is_plain and any(islice(node.traverse(include_text=True), _MAX_LABEL_NODES, None)):
        return ""
    text = node.text().strip()
    return text if len(text) <= MAX_LABEL_LENGTH else ""


def _stands_as_a_label(label: LexborNode, words: str, value: LexborNode) -> bool:
    """Whether words label what follows, and neither begin a sentence nor a row of several cells."""
    if label.tag in ("b", "strong"):
        text = value.text().strip()
        return words.endswith(":") or text.startswith(":") or " " not in text
    if label.tag != "td" or words.endswith(":"):
        return True
    # Two bold cells are the headings of columns.
    are_bold = all(each.css_first("b, strong") is not None for each in (label, value))
    return not are_bold and next_with_content(value) is None


def _blank_in(node: LexborNode, is_all_secret: bool) -> None:
    """Blank all of a node, or only the texts in it that look like secrets."""
    if node.text().strip().lstrip(": ").lower() in NO_SECRET:
        return
    if is_all_secret and not node.is_text_node:
        for child in list(node.iter(include_text=True)):
            child.decompose(recursive=False)
        node.insert_child(HIDDEN)
        return
    for each in [node] if node.is_text_node else list(node.traverse(include_text=True)):
        text = (each.text_content or "").strip().lstrip(": ") if each.is_text_node else ""
        if text and (is_all_secret or LIKE_A_SECRET.fullmatch(text)):
            each.replace_with(f" {HIDDEN} ")
