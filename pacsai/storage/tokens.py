"""Bearer tokens for DICOMweb. Only a hash is kept, so a copy of the database lets no one in."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import StrEnum

from sqlalchemy import select, update
from sqlalchemy.orm import Mapped, Session, mapped_column

from pacsai.errors import PacsaiError
from pacsai.storage.base import Base, now
from pacsai.storage.database import Database

_LAST_USE_PRECISION = timedelta(hours=1)


class Access(StrEnum):
    FULL = "full"
    #: For a router or a modality: it cannot read what others sent.
    STORE = "store"
    #: For a viewer.
    READ = "read"


class Token(Base):
    __tablename__ = "tokens"

    name: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    access: Mapped[Access]
    created_at: Mapped[datetime] = mapped_column(default=now)
    used_at: Mapped[datetime | None]


def create(session: Session, name: str, access: Access = Access.FULL) -> str:
    if not re.fullmatch(r"\w([\w .@-]{0,62}\w)?", name):
        raise PacsaiError(
            "A token's name is 1 to 64 letters and digits, with spaces or . _ @ - between them."
        )
    if session.get(Token, name):
        raise PacsaiError(f"A token named {name!r} exists. Choose another name, or revoke that one first.")
    secret = f"pacsai_{secrets.token_urlsafe(32)}"
    session.add(Token(name=name, digest=_digest(secret), access=access))
    return secret


def revoke(session: Session, name: str) -> None:
    token = session.get(Token, name)
    if token is None:
        raise PacsaiError(f"There is no token named {name!r}. `pacsai token list` shows the names.")
    session.delete(token)


def listed(session: Session) -> Sequence[Token]:
    return session.scalars(select(Token).order_by(Token.name)).all()


def authenticate(db: Database, secret: str) -> Token | None:
    with db.read() as session:
        token = session.scalar(select(Token).where(Token.digest == _digest(secret)))
    if token and (token.used_at is None or now() - token.used_at > _LAST_USE_PRECISION):
        with db.write(durable=False) as session:
            session.execute(update(Token).where(Token.name == token.name).values(used_at=now()))
    return token


def _digest(secret: str) -> str:
    """256 random bits need no salt and no slow hash."""
    return hashlib.sha256(secret.encode()).hexdigest()
