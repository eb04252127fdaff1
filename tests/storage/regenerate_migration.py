"""Rewrites the first migration from the tables. Only until the first release: after it, add a migration."""

import subprocess
import sys
from pathlib import Path

from alembic import command
from sqlalchemy import create_engine

import pacsai.storage
from pacsai.storage.upgrade import alembic_config

if __name__ == "__main__":
    path = Path(pacsai.storage.__file__).parent / "migrations/versions/0001_first_release.py"
    path.unlink(missing_ok=True)
    with create_engine("sqlite://").begin() as connection:
        command.revision(alembic_config(connection), "First release", autogenerate=True, rev_id="0001")
    path.write_text("".join(line for line in path.read_text().splitlines(True) if "# ###" not in line))
    for step in (["format"], ["check", "--fix"]):
        subprocess.run([sys.executable, "-m", "ruff", *step, "--quiet", path], check=True)
