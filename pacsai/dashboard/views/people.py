"""Accounts and the audit trail."""

from flask import Blueprint, flash, render_template, request
from flask.typing import ResponseReturnValue

from pacsai.dashboard.context import chosen, go_back, node, record, row_id
from pacsai.storage import audit, logins, users
from pacsai.storage.users import Role

blueprint = Blueprint("people", __name__)

AUDIT_PAGE = 100
ROLES = {role.value: role for role in Role}


@blueprint.get("/users")
def show(invited: str | None = None, token: str | None = None) -> str:
    link = token and users.invitation_link(request.url_root, token)
    with node.store.db.read() as db:
        return render_template("users.html", users=users.everyone(db), invited=invited, link=link)


@blueprint.post("/users")
def add() -> str:
    with node.store.db.write() as db:
        user = users.add(db, request.form["name"], chosen("role", ROLES))
        token = users.invite(db, user)
        record(db, "added a user", f"{user.name}, {user.role}")
    return show(user.name, token)


@blueprint.post("/users/reset")
def reset() -> str:
    with node.store.db.write() as db:
        user = users.named(db, request.form["name"])
        token = users.reset(db, user)
        logins.end_all(db, user.name)
        record(db, "reset a password", user.name)
    return show(user.name, token)


@blueprint.post("/users/role")
def set_role() -> ResponseReturnValue:
    with node.store.db.write() as db:
        user = users.named(db, request.form["name"])
        users.set_role(db, user, chosen("role", ROLES))
        record(db, "changed a role", f"{user.name}, {user.role}")
    flash(f"{user.name} now has the {user.role} role.")
    return go_back()


@blueprint.post("/users/remove")
def remove() -> ResponseReturnValue:
    with node.store.db.write() as db:
        user = users.named(db, request.form["name"])
        users.remove(db, user)
        record(db, "removed a user", user.name)
    flash(f"{user.name} is removed.")
    return go_back()


@blueprint.get("/audit")
def trail() -> str:
    with node.store.db.read() as db:
        entries = audit.entries(
            db,
            actor=request.args.get("actor", "").strip(),
            image_id=request.args.get("image", type=row_id),
            before=request.args.get("before", type=row_id),
            limit=AUDIT_PAGE + 1,
        )
    cursor = entries[AUDIT_PAGE - 1].id if len(entries) > AUDIT_PAGE else None
    return render_template("audit.html", entries=entries[:AUDIT_PAGE], cursor=cursor)
