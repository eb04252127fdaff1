"""Every module that declares tables, so that the metadata is whole."""

from importlib import import_module

from pacsai.storage.base import Base

for module in [
    "schema",
    "backfill",
    "tokens",
    "audit",
    "devices",
    "feedback",
    "logins",
    "tallies",
    "users",
    "outbox",
]:
    import_module(f"pacsai.storage.{module}")

metadata = Base.metadata
