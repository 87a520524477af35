"""The language in the paths of a site that has `i18n_patterns`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.utils import translation


def in_site_language() -> contextlib.AbstractContextManager[None]:
    """Activate the language in which Django makes the paths that a new visitor is served."""
    return _in_language(site_language())


def in_language_of(path: str) -> contextlib.AbstractContextManager[None]:
    """Activate the language in which Django can resolve a path."""
    has_language = without_language(path) != path
    return _in_language(path.split("/")[1] if has_language else settings.LANGUAGE_CODE)


def site_language() -> str:
    """Return the language of a visitor who asks for none, as the site's paths spell it."""
    if all(_prefix_options()):
        with contextlib.suppress(LookupError):
            # The site serves "en-us" as "en".
            return str(translation.get_supported_language_variant(settings.LANGUAGE_CODE))
    return str(settings.LANGUAGE_CODE)


def without_language(path: str) -> str:
    """Return a path less the language with which `i18n_patterns` begins it."""
    has_language = _prefix_options()[0] and translation.get_language_from_path(path)
    return "/" + path[1:].partition("/")[2] if has_language else path


@contextlib.contextmanager
def _in_language(code: str) -> Iterator[None]:
    with translation.override(code) if _prefix_options()[0] else contextlib.nullcontext():
        yield


def _prefix_options() -> Any:
    """Return whether paths have a language, and whether those of the default language do."""
    return is_language_prefix_patterns_used(settings.ROOT_URLCONF)
