"""Sessions and the throttle on guessing. In the database, they hold across listeners and restarts."""

import secrets
from datetime import datetime, timedelta

from sqlalchemy import ForeignKey, delete, select, text, update
from sqlalchemy.orm import Mapped, Session, mapped_column

from pacsai.config.dashboard import DashboardSettings
from pacsai.storage.base import Base, Id, now
from pacsai.storage.database import Database, insert
from pacsai.storage.schema import Fact
from pacsai.storage.users import User, canonical, digest

THROTTLE_WINDOW = timedelta(minutes=15)
#: Guesses in a window. One machine's guesses cannot lock a user out at another.
GUESSES_FOR_NAME_AT_ADDRESS = 5
GUESSES_FOR_NAME = 30
GUESSES_AT_ADDRESS = 30


class Login(Base):
    __tablename__ = "logins"

    token_hash: Mapped[str] = mapped_column(primary_key=True)
    user_name: Mapped[str] = mapped_column(ForeignKey("users.name", ondelete="CASCADE"))
    started_at: Mapped[datetime] = mapped_column(default=now)
    used_at: Mapped[datetime] = mapped_column(default=now)


class Guess(Base):
    __tablename__ = "login_guesses"

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    #: Hashed, since people type passwords into the name field.
    name_hash: Mapped[str] = mapped_column(index=True)
    address: Mapped[str] = mapped_column(index=True)
    at: Mapped[datetime] = mapped_column(default=now, index=True)


def secret(db: Database, name: str) -> str:
    """A random key that is made on first use and shared by all of a node's processes."""
    with db.write() as session:
        session.execute(
            insert(session, Fact).values(name=name, value=secrets.token_hex(32)).on_conflict_do_nothing()
        )
        return session.get_one(Fact, name).value


def may_guess(db: Database, name: str, address: str) -> bool:
    """Counts the guess before the password is checked, so that guesses made at once are throttled too."""
    name_hash = digest(canonical(name))
    with db.write(durable=False) as session:
        if not db.is_sqlite:
            session.execute(text("LOCK TABLE login_guesses IN EXCLUSIVE MODE"))
        session.execute(delete(Guess).where(Guess.at < now() - THROTTLE_WINDOW))
        of_name = session.scalars(select(Guess.address).where(Guess.name_hash == name_hash)).all()
        at_address = session.scalars(select(Guess.id).where(Guess.address == address)).all()
        allowed = (
            of_name.count(address) < GUESSES_FOR_NAME_AT_ADDRESS
            and len(of_name) < GUESSES_FOR_NAME
            and len(at_address) < GUESSES_AT_ADDRESS
        )
        if allowed:
            session.add(Guess(name_hash=name_hash, address=address))
    return allowed


def start(session: Session, user_name: str, settings: DashboardSettings) -> str:
    token = secrets.token_urlsafe()
    session.execute(delete(Guess).where(Guess.name_hash == digest(user_name)))
    session.execute(delete(Login).where(Login.started_at < now() - timedelta(hours=settings.session_hours)))
    session.execute(update(User).where(User.name == user_name).values(signed_in_at=now()))
    session.add(Login(token_hash=digest(token), user_name=user_name))
    return token


def resume(db: Database, token: str, settings: DashboardSettings, *, attended: bool) -> User | None:
    """The session's user, unless it has ended. Only an attended request puts off the end."""
    with db.read() as session:
        query = select(Login, User).join(User).where(Login.token_hash == digest(token))
        found = session.execute(query).one_or_none()
    if found is None:
        return None
    login, user = found
    unused, limit = now() - login.used_at, timedelta(minutes=settings.idle_minutes)
    if unused > limit or now() - login.started_at > timedelta(hours=settings.session_hours):
        return None
    if attended and unused > limit / 30:
        with db.write(durable=False) as session:
            session.execute(update(Login).where(Login.token_hash == login.token_hash).values(used_at=now()))
    return user


def end(session: Session, token: str) -> None:
    session.execute(delete(Login).where(Login.token_hash == digest(token)))


def end_all(session: Session, user_name: str) -> None:
    session.execute(delete(Login).where(Login.user_name == user_name))
