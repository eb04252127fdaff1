"""The dashboard's accounts. Nobody is given a password: each sets their own through a one-time link."""

import re
import secrets
import threading
import unicodedata
from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cache
from hashlib import sha256

from sqlalchemy import ForeignKey, delete, or_, select
from sqlalchemy.orm import Mapped, Session, mapped_column
from werkzeug.security import check_password_hash, generate_password_hash

from pacsai.errors import PacsaiError
from pacsai.storage.base import Base, now
from pacsai.storage.database import Database

INVITATION_LIFE = timedelta(hours=24)
MIN_PASSWORD = 12
MAX_PASSWORD = 256

# Each scrypt hash takes 32 MB.
_hashing = threading.Semaphore(2)


class AccountError(PacsaiError):
    """A change to an account was refused."""


class Role(StrEnum):
    ADMINISTRATOR = "administrator"
    READER = "reader"


class User(Base):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[Role]
    #: None until their invitation is used.
    password_hash: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    signed_in_at: Mapped[datetime | None]


class Invitation(Base):
    __tablename__ = "invitations"

    token_hash: Mapped[str] = mapped_column(primary_key=True)
    #: None for the first administrator, who chooses a name.
    user_name: Mapped[str | None] = mapped_column(ForeignKey("users.name", ondelete="CASCADE"))
    expires_at: Mapped[datetime]


def digest(token: str) -> str:
    return sha256(token.encode()).hexdigest()


def canonical(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def hash_password(password: str) -> str:
    if not MIN_PASSWORD <= len(password) <= MAX_PASSWORD or len(set(password)) < 5:
        raise AccountError(
            f"A password has {MIN_PASSWORD} to {MAX_PASSWORD} characters, at least 5 of them different."
        )
    with _hashing:
        return generate_password_hash(unicodedata.normalize("NFKC", password))


@cache
def _decoy_hash() -> str:
    return hash_password(secrets.token_urlsafe())


def knows_password(user: User | None, password: str) -> bool:
    """Takes as long for an unknown name as for a known one."""
    expected = (user and user.password_hash) or _decoy_hash()
    with _hashing:
        return check_password_hash(expected, unicodedata.normalize("NFKC", password))


def everyone(session: Session) -> Sequence[User]:
    return session.scalars(select(User).order_by(User.name)).all()


def named(session: Session, name: str) -> User:
    user = session.get(User, canonical(name))
    if user is None:
        raise AccountError(f"There is no user named {name!r}.")
    return user


def add(session: Session, name: str, role: Role) -> User:
    name = canonical(name)
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        raise AccountError("A user name has 1 to 64 letters, digits and . _ @ - signs, with no spaces.")
    if session.get(User, name):
        raise AccountError(f"There is already a user named {name}.")
    user = User(name=name, role=role)
    session.add(user)
    session.flush()
    return user


def set_role(session: Session, user: User, role: Role) -> None:
    if role is not Role.ADMINISTRATOR:
        _keep_an_administrator(session, user)
    user.role = role


def remove(session: Session, user: User) -> None:
    _keep_an_administrator(session, user)
    session.delete(user)


def administrators(session: Session) -> list[User]:
    """Those who can sign in."""
    return [user for user in everyone(session) if user.role is Role.ADMINISTRATOR and user.password_hash]


def _keep_an_administrator(session: Session, leaving: User) -> None:
    if administrators(session) == [leaving]:
        raise AccountError(f"{leaving.name} is the only administrator. Make another one first.")


def invite(session: Session, user: User | None) -> str:
    """The token of a link that sets the user's password. It replaces any earlier link of theirs."""
    if user:
        session.execute(delete(Invitation).where(Invitation.user_name == user.name))
    session.execute(delete(Invitation).where(Invitation.expires_at < now()))
    token = secrets.token_urlsafe(24)
    expires_at = now() + INVITATION_LIFE
    session.add(Invitation(token_hash=digest(token), user_name=user and user.name, expires_at=expires_at))
    return token


def reset(session: Session, user: User) -> str:
    """The old password stops working at once, since it may be the reason for the reset."""
    user.password_hash = None
    return invite(session, user)


def invitation_link(base_url: str, token: str) -> str:
    return f"{base_url.rstrip('/')}/welcome/{token}"


def first_invitation(db: Database) -> str | None:
    """The token of a link that makes the first administrator, or None once there is one."""
    with db.write() as session:
        return None if administrators(session) else invite(session, None)


def invitation(session: Session, token: str) -> Invitation | None:
    found = session.get(Invitation, digest(token), with_for_update=True)
    if found is None or found.expires_at < now() or (found.user_name is None and administrators(session)):
        return None
    return found


def accept(session: Session, token: str, chosen_name: str, password_hash: str) -> User:
    found = invitation(session, token)
    if found is None:
        raise AccountError("This link has expired or has been used.")
    if found.user_name is None:
        user = add(session, chosen_name, Role.ADMINISTRATOR)
    else:
        user = named(session, found.user_name)
    user.password_hash = password_hash
    # A link for the first administrator must not come back to life when a later one is reset.
    spent = or_(Invitation.user_name == user.name, Invitation.user_name.is_(None))
    session.execute(delete(Invitation).where(spent))
    return user
