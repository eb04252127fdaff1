"""The DICOMweb services, and who may use them."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from flask import Blueprint, Response, abort, g, request, url_for
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized

from pacsai.config.settings import Settings
from pacsai.errors import Refusal
from pacsai.intake import Intake
from pacsai.network.dicomweb import qido, stow
from pacsai.network.dicomweb.decoder import Busy, Decoder
from pacsai.network.dicomweb.wado import Wado
from pacsai.storage import tokens
from pacsai.storage.catalogue import Level
from pacsai.storage.store import Store

_STUDY = "/studies/<study>"
_SERIES = f"{_STUDY}/series/<series>"
_INSTANCE = f"{_SERIES}/instances/<instance>"
_FRAMES = f"{_INSTANCE}/frames/<numbers>"


class Dicomweb:
    def __init__(self, settings: Settings, store: Store, intake: Intake) -> None:
        self._origins = settings.dicomweb.allowed_origins
        self._behind_proxy = settings.dashboard.behind_proxy
        self._store = store
        self._decoder = Decoder(store.spool)
        self.blueprint = Blueprint("dicomweb", __name__)
        self.blueprint.before_request(self._authorise)
        self.blueprint.before_request(self._find_own_url)
        self.blueprint.after_request(self._allow_origin)
        self.blueprint.register_error_handler(Refusal, _explain)
        self.blueprint.register_error_handler(Busy, _explain)

        wado, search = Wado(store, self._decoder), partial(qido.search, store)
        levels = (_STUDY, _SERIES, _INSTANCE)
        self._route("store", partial(stow.store, intake), "/studies", _STUDY, method="POST")
        self._route("studies", partial(search, Level.STUDY), "/studies")
        self._route("series", partial(search, Level.SERIES), "/series", f"{_STUDY}/series")
        self._route("instances", partial(search, Level.INSTANCE), *_under(("", _STUDY, _SERIES), "instances"))
        self._route("retrieve", wado.instances, *levels)
        self._route("metadata", wado.metadata, *_under(levels, "metadata"))
        self._route("frames", wado.frames, _FRAMES)
        self._route("bulkdata", wado.bulkdata, f"{_INSTANCE}/bulkdata")
        self._route("rendered", wado.rendered, *_under((_INSTANCE, _FRAMES), "rendered"))
        self._route("thumbnail", wado.thumbnail, *_under((*levels, _FRAMES), "thumbnail"))

    def close(self) -> None:
        self._decoder.close()

    def _route(self, name: str, view: Callable[..., Any], *rules: str, method: str = "GET") -> None:
        for rule in rules:
            self.blueprint.add_url_rule(rule, name, view, methods=[method], strict_slashes=False)

    def _authorise(self) -> None:
        # A browser's preflight carries no credentials, and Flask answers it without calling a view.
        if request.method == "OPTIONS":
            return
        given = request.authorization
        secret = given.token if given and given.type == "bearer" else None
        g.token = secret and tokens.authenticate(self._store.db, secret)
        if not g.token:
            raise Unauthorized(
                "Send 'Authorization: Bearer TOKEN', with a token from `pacsai token create NAME`.",
                www_authenticate=WWWAuthenticate("bearer", {"realm": "pacsai"}),
            )
        needed = tokens.Access.STORE if request.method == "POST" else tokens.Access.READ
        if g.token.access not in (needed, tokens.Access.FULL):
            abort(403, f"This token may only {g.token.access}.")

    def _find_own_url(self) -> None:
        """dicomweb-client leaves the port out of its Host header, and would follow our links to port 80."""
        host = request.host
        if not self._behind_proxy and not re.search(r":\d+$", host) and request.server:
            host = f"{host}:{request.server[1]}"
        g.studies_url = f"{request.scheme}://{host}{url_for('.store')}"

    def _allow_origin(self, response: Response) -> Response:
        response.vary.add("Origin")
        if request.origin in self._origins:
            response.access_control_allow_origin = request.origin
            response.headers["Access-Control-Allow-Headers"] = "Authorization, Accept, Content-Type"
            response.headers["Access-Control-Expose-Headers"] = "Warning"
            response.access_control_max_age = 3600
        return response


def _under(parents: tuple[str, ...], name: str) -> list[str]:
    return [f"{parent}/{name}" for parent in parents]


def _explain(error: Exception) -> Response:
    """406: the object is held, but cannot be given in the form that was asked for."""
    return Response(f"{error}\n", 503 if isinstance(error, Busy) else 406, mimetype="text/plain")
