"""Signing in and out, and setting one's own password."""

from flask import Blueprint, abort, flash, g, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy.orm import Session

from pacsai.dashboard.access import public, readers
from pacsai.dashboard.context import address, go_back, node, record
from pacsai.storage import audit, logins, users
from pacsai.storage.users import AccountError, User

blueprint = Blueprint("account", __name__)

THROTTLED = "Too many wrong passwords. Wait 15 minutes, or ask an administrator for a new link."


@blueprint.route("/login", methods=["GET", "POST"])
@public
def sign_in() -> ResponseReturnValue:
    if request.method == "GET":
        return _sign_in_page()
    name = request.form["name"][:100]
    if not logins.may_guess(node.store.db, name, address()):
        return _sign_in_page(THROTTLED), 429, {"Retry-After": str(logins.THROTTLE_WINDOW.seconds)}
    with node.store.db.read() as db:
        user = db.get(User, users.canonical(name))
    known = users.knows_password(user, request.form["password"])
    with node.store.db.write() as db:
        if user and known:
            _begin_session(db, user, "signed in")
            return go_back(request.args.get("next"))
        audit.record(db, user.name if user else "(unknown)", "failed to sign in", address=address())
    return _sign_in_page("Wrong name or password."), 401


def _sign_in_page(error: str | None = None) -> str:
    with node.store.db.read() as db:
        return render_template("sign_in.html", error=error, unclaimed=not users.administrators(db))


def _begin_session(db: Session, user: User, action: str) -> None:
    g.user = user
    session.clear()
    session["login"] = logins.start(db, user.name, node.settings.dashboard)
    record(db, action)


def _new_password_hash() -> str:
    if request.form["password"] != request.form["again"]:
        raise AccountError("The two passwords differ.")
    return users.hash_password(request.form["password"])


@blueprint.route("/welcome/<token>", methods=["GET", "POST"])
@public
def welcome(token: str) -> ResponseReturnValue:
    with node.store.db.read() as db:
        invitation = users.invitation(db, token)
    if invitation is None:
        abort(410, "This link has expired or has been used. An administrator can make a new one.")
    if request.method == "GET":
        return render_template("welcome.html", name=invitation.user_name, error=None)
    try:
        password_hash = _new_password_hash()
        with node.store.db.write() as db:
            user = users.accept(db, token, request.form.get("name", ""), password_hash)
            logins.end_all(db, user.name)
            _begin_session(db, user, "set their password")
    except AccountError as error:
        return render_template("welcome.html", name=invitation.user_name, error=error), 400
    return go_back()


@blueprint.post("/logout")
@readers
def sign_out() -> ResponseReturnValue:
    with node.store.db.write() as db:
        logins.end(db, session["login"])
        record(db, "signed out")
    session.clear()
    return redirect(url_for(".sign_in"), 303)


@blueprint.get("/account")
@readers
def show() -> str:
    return render_template("account.html")


@blueprint.post("/account")
@readers
def change_password() -> ResponseReturnValue:
    password_hash = _new_password_hash()
    if not logins.may_guess(node.store.db, g.user.name, address()):
        raise AccountError(THROTTLED)
    if not users.knows_password(g.user, request.form["current"]):
        raise AccountError("That is not your current password.")
    with node.store.db.write() as db:
        user = users.named(db, g.user.name)
        user.password_hash = password_hash
        logins.end_all(db, user.name)
        _begin_session(db, user, "changed their password")
    flash("Your password is changed, and your other sessions have ended.")
    return go_back()
