"""How long each dashboard page takes with a small archive and with a large one.

python -m benchmarks.dashboard [--postgresql] [--large 1000000]
"""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import requests
import typer
from rich.console import Console
from rich.table import Table

from pacsai.config.settings import Settings
from pacsai.dashboard.app import create_app
from pacsai.dashboard.server import HttpServer
from pacsai.intake import Intake
from pacsai.storage.store import Store
from tests.dashboard import archive
from tests.dashboard.visitors import PASSWORD, add_user, csrf_token
from tests.peers import Postgres

LIMIT_MS = 200
LIMIT_RATIO = 2


def serve(stack: ExitStack, images: int, database: str | None) -> tuple[requests.Session, dict[str, str]]:
    """A signed-in client of a real server, and the address of each page."""
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    settings = Settings(data_dir=directory, database=database, http_port=0)
    store = stack.enter_context(Store.open(settings))
    archive.fill(store, images)
    add_user(store, "ada")
    server = HttpServer(create_app(settings, store, Intake(store, settings)), settings)
    server.start()
    stack.callback(server.stop)
    client = stack.enter_context(requests.Session())
    client.trust_env = False
    token = csrf_token(client.get(f"{server.url}/login").text)
    client.post(f"{server.url}/login", {"name": "ada", "password": PASSWORD, "csrf_token": token})
    return client, {name: server.url + path for name, path in archive.pages(images).items()}


def milliseconds(client: requests.Session, url: str) -> float:
    start = time.perf_counter()
    response = client.get(url, allow_redirects=False)
    assert response.status_code == 200, f"{url} answered {response.status_code}"
    return (time.perf_counter() - start) * 1000


def main(small: int = 10_000, large: int = 1_000_000, postgresql: bool = False, repeats: int = 15) -> None:
    console = Console()
    table = Table("Page", f"{small:,} images, ms", f"{large:,} images, ms", "Ratio", "Goal")
    missed = False
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres()) if postgresql else None
        with console.status("Filling the databases"):
            sites = [serve(stack, images, postgres and postgres.new_database()) for images in (small, large)]
        for name in archive.pages(small):
            # Taking turns, both sizes meet the same noise from other programs.
            rounds = [[milliseconds(client, urls[name]) for client, urls in sites] for _ in range(repeats)]
            few, many = map(median, zip(*rounds, strict=True))
            met = few <= LIMIT_MS and many <= LIMIT_RATIO * few
            missed |= not met
            table.add_row(name, f"{few:.1f}", f"{many:.1f}", f"{many / few:.2f}", "met" if met else "MISSED")
    console.print(table)
    raise typer.Exit(missed)


if __name__ == "__main__":
    typer.run(main)
