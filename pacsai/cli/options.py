"""Options that several commands share. None means not given, so that a variable or the file decides."""

from pathlib import Path
from typing import Annotated

from typer import Option

Config = Annotated[Path | None, Option("--config", metavar="FILE", help="A TOML configuration file.")]
DataDir = Annotated[
    Path | None,
    Option(
        "--data-dir",
        metavar="DIR",
        help="Where images, results and the database live.",
        show_default="pacsai-data",
    ),
]
DatabaseUrl = Annotated[
    str | None,
    Option(
        "--database",
        metavar="URL",
        help="postgresql://USER@HOST/NAME",
        show_default="SQLite in the data directory",
    ),
]
Broker = Annotated[
    str | None, Option("--broker", metavar="URL", help="redis://HOST:PORT, to run jobs under Celery.")
]
AeTitle = Annotated[str | None, Option(metavar="AET", help="Our AE title.", show_default="PACSAI")]
Port = Annotated[int | None, Option(help="The DICOM port.", show_default="11112")]
HttpPort = Annotated[int | None, Option(help="The dashboard's port.", show_default="8080")]
SendTo = Annotated[
    list[str] | None, Option(metavar="AET@HOST:PORT", help="Where results go. May be repeated.")
]
