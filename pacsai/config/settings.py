"""Every setting, from a flag, a `PACSAI_*` variable or a TOML file, in that order."""

import os
import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator
from pydantic.v1.utils import deep_update

from pacsai.config.retention import RetentionSettings
from pacsai.config.section import AeTitle, ConfigError, FilePath, Port, Section
from pacsai.config.worker import WorkerSettings

PREFIX = "PACSAI_"


class Settings(Section):
    data_dir: FilePath = Field(default_factory=lambda: Path("pacsai-data").absolute())
    ae_title: AeTitle = "PACSAI"
    host: str = "127.0.0.1"
    port: Port = 11112
    http_port: Port = 8080
    send_to: list[str] = []
    broker: str | None = Field(None, repr=False)
    #: Unset: SQLite in the data directory.
    database: str | None = Field(None, repr=False)
    #: Unset: the database's active bundle, which at first is the shipped one.
    bundle: FilePath | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    worker: WorkerSettings = WorkerSettings()
    retention: RetentionSettings = RetentionSettings()

    @field_validator("send_to", mode="before")
    @classmethod
    def _split_commas(cls, value: Any) -> Any:
        return [part.strip() for part in value.split(",")] if isinstance(value, str) else value

    @field_validator("log_level", mode="before")
    @classmethod
    def _in_any_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None or empty count as not given."""
    given = {name: value for name, value in flags.items() if value not in (None, [], ())}
    if config is None and os.environ.get(f"{PREFIX}CONFIG"):
        config = Path(os.environ[f"{PREFIX}CONFIG"])
    overrides = deep_update(_variables(), given)
    for name in ("data_dir", "bundle"):
        if name in overrides:
            overrides[name] = Path(overrides[name]).expanduser().absolute()
    values = deep_update(_file(config) if config else {}, overrides)
    try:
        return Settings.model_validate(values, context={"directory": config.parent if config else Path()})
    except ValidationError as error:
        faults = [_describe(fault["loc"], fault["msg"]) for fault in error.errors()]
        source = f"{config}, {PREFIX}* variables and flags" if config else f"{PREFIX}* variables and flags"
        raise ConfigError("\n  ".join([f"invalid settings (read from {source}):", *faults])) from None


def _file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None


def _variables() -> dict[str, Any]:
    import json

    values: dict[str, Any] = {}
    for name, text in os.environ.items():
        if not name.startswith(PREFIX) or name == f"{PREFIX}CONFIG" or not text:
            continue
        try:
            value = json.loads(text) if text[0] in "[{" else text
        except json.JSONDecodeError as error:
            raise ConfigError(f"{name} is not valid JSON: {error}") from None
        for key in reversed(name.removeprefix(PREFIX).lower().split("__")):
            value = {key: value}
        values = deep_update(values, value)
    return values


def _describe(location: tuple[int | str, ...], message: str) -> str:
    where = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location)
    message = message.removeprefix("Value error, ")
    return f"{where[1:]}: {message}" if where else message
