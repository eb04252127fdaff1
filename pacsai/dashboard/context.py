"""What every view works with: the node, the signed-in user, and the audit trail."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import cast

from flask import abort, current_app, g, redirect, request, url_for
from sqlalchemy.orm import Session
from werkzeug import Response
from werkzeug.local import LocalProxy

from pacsai.config.settings import Settings
from pacsai.intake import Intake
from pacsai.monitoring.devices import DriftWatch
from pacsai.storage import audit
from pacsai.storage.store import Store

MAX_ID = 2**63 - 1


@dataclass(frozen=True)
class Services:
    settings: Settings
    store: Store
    intake: Intake
    #: Whether each part of this process is alive, by name.
    parts: Callable[[], Mapping[str, bool]]
    drift: DriftWatch


node = cast(Services, LocalProxy(lambda: current_app.extensions["pacsai"]))


def record(session: Session, action: str, detail: str = "", image_id: int | None = None) -> None:
    audit.record(session, g.user.name, action, image_id=image_id, detail=detail, address=address())


def record_now(action: str, detail: str = "", image_ids: Iterable[int | None] = (None,)) -> None:
    with node.store.db.write() as session:
        for image_id in image_ids:
            record(session, action, detail, image_id)


def address() -> str:
    return request.remote_addr or ""


def row_id(text: str) -> int:
    """A `type` for `request.args.get`, which takes a ValueError to mean that none was given."""
    if not 0 <= int(text) <= MAX_ID:
        raise ValueError
    return int(text)


def chosen[T](name: str, options: Mapping[str, T]) -> T:
    """The option that a form's field names."""
    if request.form.get(name) not in options:
        abort(400, f"{name} must be one of: {', '.join(options)}.")
    return options[request.form[name]]


def go_back(target: str | None = None) -> Response:
    """To the page that a form was on. Never to another site."""
    home = url_for("overview.show")
    target = target or request.form.get("back", home)
    is_ours = target.startswith("/") and not target.startswith("//") and "\\" not in target
    return redirect(target if is_ours and target.isprintable() else home, 303)
