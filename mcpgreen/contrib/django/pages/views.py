"""Recognises the views that are never run: those of hidden models, of passwords and of logout.

A path's words are not enough, since a site may be in any language.
"""

from __future__ import annotations

from typing import Any

from mcpgreen.contrib.django.admin.policy import SecretPolicy
from mcpgreen.expose.sensitive_paths import is_credential_path

NOT_SERVED = "The page is not served: it handles credentials, or its records are left out."


def is_refused(match: Any, policy: SecretPolicy) -> bool | None:
    """Judge the view of a ResolverMatch. Returns None if it does not say what it shows."""
    view = match.func
    view_class = getattr(view, "view_class", None) or getattr(view, "cls", None)
    names = [each.__name__ for each in getattr(view_class, "__mro__", [])]
    names += [match.url_name or "", getattr(view, "__name__", "")]
    if any(map(is_credential_path, names)):
        return True
    arguments = getattr(view, "view_initkwargs", None) or getattr(view, "initkwargs", None) or {}
    owners = [getattr(view, "model_admin", None), view_class]
    owners += [arguments.get("queryset"), getattr(view_class, "queryset", None)]
    for model in (arguments.get("model"), *(getattr(each, "model", None) for each in owners)):
        if isinstance(model, type) and hasattr(model, "_meta"):
            return policy.hides_model(model)
    return None
