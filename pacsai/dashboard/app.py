"""The Flask application: the dashboard, DICOMweb, health and metrics."""

import logging
from collections.abc import Callable, Mapping
from tempfile import TemporaryFile
from typing import IO, Any

from flask import Blueprint, Flask, Request, flash, render_template, request
from flask.sessions import SecureCookieSessionInterface
from flask_wtf.csrf import CSRFError
from sqlalchemy.exc import OperationalError
from werkzeug import Response
from werkzeug.exceptions import BadRequest, HTTPException, InternalServerError, ServiceUnavailable
from werkzeug.middleware.proxy_fix import ProxyFix
from werkzeug.routing import IntegerConverter

from pacsai.config.settings import Settings
from pacsai.dashboard import access, formats
from pacsai.dashboard.context import MAX_ID, Services, go_back, node
from pacsai.dashboard.views import account, bundles, images, overview, people, probes, study, trust
from pacsai.errors import PacsaiError
from pacsai.intake import Intake
from pacsai.monitoring.devices import DriftWatch
from pacsai.storage import logins
from pacsai.storage.store import Store

log = logging.getLogger(__name__)

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def create_app(
    settings: Settings,
    store: Store,
    intake: Intake,
    parts: Callable[[], Mapping[str, bool]] = dict,
    dicomweb: Blueprint | None = None,
) -> Flask:
    app = Flask(__name__)
    app.extensions["pacsai"] = Services(settings, store, intake, parts, DriftWatch(store.db))
    app.request_class = _Request
    app.session_interface = _Cookies()
    app.config.update(
        SECRET_KEY=logins.secret(store.db, "session_key"),
        # Browsers share cookies between the ports of a host, and so between two nodes on it.
        SESSION_COOKIE_NAME=f"pacsai_{store.spool.identity[:8]}",
        SESSION_COOKIE_SAMESITE="Lax",
        MAX_CONTENT_LENGTH=1 << 20,
        MAX_FORM_PARTS=images.MAX_UPLOADS + 1,
        WTF_CSRF_CHECK_DEFAULT=False,
        WTF_CSRF_TIME_LIMIT=None,
    )
    app.url_map.converters["id"] = _IdConverter
    access.csrf.init_app(app)
    formats.install(app.jinja_env)
    app.before_request(access.guard)
    app.after_request(_protect)
    app.register_error_handler(Exception, _explain)
    for module in (account, overview, images, study, trust, bundles, people, probes):
        app.register_blueprint(module.blueprint)
    if dicomweb:
        app.register_blueprint(dicomweb, url_prefix=access.DICOMWEB)
    if settings.dashboard.behind_proxy:
        app.wsgi_app = ProxyFix(app.wsgi_app, x_host=1)  # type: ignore[method-assign]
    return app


class _IdConverter(IntegerConverter):
    def __init__(self, url_map: Any) -> None:
        super().__init__(url_map, max=MAX_ID)


class _Request(Request):
    def _get_file_stream(self, *args: Any, **kwargs: Any) -> IO[bytes]:
        """An upload is patient data, so it waits in the spool and not in the system's temporary folder."""
        return TemporaryFile(dir=node.store.spool.incoming)


class _Cookies(SecureCookieSessionInterface):
    def get_cookie_secure(self, app: Flask) -> bool:
        return request.is_secure


def _protect(response: Response) -> Response:
    response.headers.update(HEADERS)
    if request.endpoint != "static":
        response.headers["Cache-Control"] = "no-store"
    return response


def _explain(error: Exception) -> Response:
    if isinstance(error, PacsaiError) and request.method == "POST" and not access.is_dicomweb():
        flash(formats.sentence(str(error)), "error")
        return go_back()
    if isinstance(error, CSRFError):
        error = BadRequest("This form has expired. Go back, reload the page and try again.")
    elif isinstance(error, OperationalError):
        error = ServiceUnavailable("The database cannot be reached, or its disk is full.")
    if not isinstance(error, HTTPException):
        # Flask would log the path, which can hold a study's UID or an invitation.
        log.error("A request to %s failed", request.endpoint, exc_info=error)
        error = InternalServerError("Something went wrong on our side. The node's log says where.")
    response = error.get_response()
    if access.is_dicomweb():
        response.mimetype, response.data = "text/plain", f"{error.description}\n"
    else:
        response.data = render_template("error.html", error=error)
    return response
