"""Treats each call as Flask treats a request from someone who has not signed in."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mcpgreen.contrib.flask.framework import FlaskFramework

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from mcpgreen.app import Server
    from mcpgreen.expose.openapi.source import ApiOptions
    from mcpgreen.server.seam import UserFrom

__all__ = ["expose_api", "install"]


def install(server: Server, app: Any) -> None:
    """Run each call in `app`'s context, and each function as if for an anonymous request.

    The app's views return what they do on the web, and the errors that a web user would see
    reach the model.
    """
    server.around(app.app_context)
    server.add_framework(FlaskFramework(app))


def expose_api(
    server: Server,
    app: Any,
    document: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    *,
    user: str | None = None,
    user_from: UserFrom | None = None,
    **options: Unpack[ApiOptions],
) -> None:
    """Serve the app's API, through the app itself, as the Flask-Login user who is calling.

    Over stdio, `user` is the id that its `user_loader` takes. Over HTTP it is the principal, or
    `user_from(principal)`. With no `document`, that of flask-smorest or flasgger is used. The
    options are those of `Server.expose_openapi`.
    """
    from mcpgreen.contrib.flask.api import make_api

    make_api(app, document, user, user_from, options).add_to(server)
