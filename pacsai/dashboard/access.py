"""Who may call what. A view is for administrators unless it is marked otherwise."""

from collections.abc import Callable
from typing import Any

from flask import abort, current_app, g, redirect, request, session, url_for
from flask_wtf import CSRFProtect
from werkzeug import Response

from pacsai.dashboard.context import node
from pacsai.storage import logins
from pacsai.storage.users import Role

DICOMWEB = "/dicom-web"


csrf = CSRFProtect()


def _mark[View: Callable[..., Any]](name: str) -> Callable[[View], View]:
    def mark(view: View) -> View:
        setattr(view, name, True)
        return view

    return mark


public = _mark("public")
readers = _mark("readers")
takes_files = _mark("takes_files")


def is_dicomweb() -> bool:
    return f"{request.path}/".startswith(f"{DICOMWEB}/")


def guard() -> Response | None:
    """Runs before every view. No large body is read before the caller is known."""
    g.user = None
    large = node.settings.dashboard.max_request_mb << 20
    if is_dicomweb():
        # It has bearer tokens. Cookies count for nothing there, so no other site can ride on them.
        request.max_content_length = large
        return None
    if request.endpoint in (None, "static"):
        return None
    view = current_app.view_functions[str(request.endpoint)]
    if not hasattr(view, "public"):
        if refusal := _identify():
            return refusal
        if g.user.role is not Role.ADMINISTRATOR and not hasattr(view, "readers"):
            abort(403, "Only an administrator can do that.")
    if hasattr(view, "takes_files"):
        request.max_content_length = large
    csrf.protect()
    # PostgreSQL cannot store or compare it.
    if "\0" in request.path or any("\0" in value for value in request.values.values()):
        abort(400, "Text cannot hold a NUL character.")
    return None


def _identify() -> Response | None:
    if token := session.get("login"):
        attended = "X-Refresh" not in request.headers
        g.user = logins.resume(node.store.db, token, node.settings.dashboard, attended=attended)
    if g.user:
        return None
    wanted = request.full_path.rstrip("?") if request.method == "GET" and request.path != "/" else None
    return redirect(url_for("account.sign_in", next=wanted), 303)
