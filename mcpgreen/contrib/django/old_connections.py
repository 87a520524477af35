"""Gives `django.db.connections` of before Django 3.2 the two members that later ones have."""

from __future__ import annotations

from typing import Any

from django import db
from django.db.utils import load_backend

from mcpgreen.runtime.versions import is_before

_Installed: Any = type(db.connections)


class _Before32(_Installed):  # type: ignore[misc]
    @property
    def settings(self) -> Any:
        return self.databases

    def create_connection(self, alias: str) -> Any:
        self.ensure_defaults(alias)
        self.prepare_test_settings(alias)
        options = self.databases[alias]
        return load_backend(options["ENGINE"]).DatabaseWrapper(options, alias)


ConnectionHandler: Any = _Before32 if is_before("django", "3.2") else _Installed
