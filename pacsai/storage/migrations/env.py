"""Alembic's entry point. `pacsai.storage.upgrade` hands it a connection."""

from typing import Any

from alembic import context

from pacsai.storage.base import UtcDateTime
from pacsai.storage.tables import metadata


def render(kind: str, item: Any, _context: Any) -> Any:
    """A migration must not import the application's types, which change after it is written."""
    return "sa.DateTime()" if kind == "type" and isinstance(item, UtcDateTime) else False


context.configure(
    connection=context.config.attributes["connection"], target_metadata=metadata, render_item=render
)
with context.begin_transaction():
    context.run_migrations()
