"""Every setting, from a flag, a `PACSAI_*` variable or a TOML file, in that order."""

import json
import os
import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator
from pydantic_core import ErrorDetails

from pacsai.config.dashboard import DashboardSettings
from pacsai.config.destinations import Destinations, parse_send_to
from pacsai.config.listener import DicomwebSettings, ListenerSettings
from pacsai.config.retention import RetentionSettings
from pacsai.config.rules import HeaderRules
from pacsai.config.section import AeTitle, ConfigError, FilePath, Port, Section, UnknownSetting
from pacsai.config.worker import WorkerSettings

PREFIX = "PACSAI_"


class Settings(Section):
    data_dir: FilePath = Field(default_factory=lambda: Path("pacsai-data").absolute())
    ae_title: AeTitle = "PACSAI"
    port: Port = 11112
    http_port: Port = 8080
    broker: str | None = Field(None, repr=False)
    #: Unset: SQLite in the data directory.
    database: str | None = Field(None, repr=False)
    #: Unset: the shipped one. `serve` makes it the active bundle whenever this setting changes.
    bundle: FilePath | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    #: Analyse, and send nothing.
    shadow: bool = False

    listener: ListenerSettings = ListenerSettings()
    dicomweb: DicomwebSettings = DicomwebSettings()
    dashboard: DashboardSettings = DashboardSettings()
    destinations: Destinations = Field(default_factory=dict)
    rules: HeaderRules = HeaderRules()
    worker: WorkerSettings = WorkerSettings()
    retention: RetentionSettings = RetentionSettings()

    @field_validator("broker")
    @classmethod
    def _is_redis(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(
            r"rediss?://([^/]*@)?(\[[\w:]+\]|[\w.-]+)(:\d{1,5})?([/?].*)?", url
        ):
            raise ValueError("expected redis://HOST:PORT, or rediss:// for TLS")
        return url

    @field_validator("log_level", mode="before")
    @classmethod
    def _in_any_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None or empty count as not given."""
    given = {name: value for name, value in flags.items() if value not in (None, [], ())}
    if config is None and os.environ.get(f"{PREFIX}CONFIG"):
        config = Path(os.environ[f"{PREFIX}CONFIG"])
    overrides = _merge(_variables(), given)
    for name in ("data_dir", "bundle"):
        if isinstance(overrides.get(name), str | Path):
            overrides[name] = Path(os.path.expanduser(overrides[name])).absolute()  # noqa: PTH111
    values = _merge(_file(config) if config else {}, overrides)
    _expand_send_to(values)
    try:
        return Settings.model_validate(values, context={"directory": config.parent if config else Path()})
    except ValidationError as error:
        faults = map(_describe, error.errors())
        source = f"{config}, {PREFIX}* variables and flags" if config else f"{PREFIX}* variables and flags"
        raise ConfigError("\n  ".join([f"invalid settings (read from {source}):", *faults])) from None


def _merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Names match in any case, because a variable's name has none."""
    merged = dict(base)
    for key, value in over.items():
        key = next((name for name in base if name.lower() == key), key)
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_tables else value
    return merged


def _expand_send_to(values: dict[str, Any]) -> None:
    """`send_to` is short for destinations that need nothing but an address."""
    addresses = values.pop("send_to", [])
    if not isinstance(addresses, list):
        addresses = [part for part in str(addresses).split(",") if part.strip()]
    destinations = values.get("destinations", {})
    if isinstance(destinations, dict):
        short = parse_send_to(map(str, addresses))
        values["destinations"] = _merge(
            destinations, {name: {"address": short[name].address} for name in short}
        )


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
    values: dict[str, Any] = {}
    for name, text in os.environ.items():
        if not name.startswith(PREFIX) or name == f"{PREFIX}CONFIG" or not text:
            continue
        try:
            value: Any = json.loads(text) if text[0] in "[{" else text
        except json.JSONDecodeError as error:
            raise ConfigError(f"{name} is not valid JSON: {error}") from None
        for key in reversed(name.removeprefix(PREFIX).lower().split("__")):
            value = {key: value}
        values = _merge(values, value)
    return values


def _describe(fault: ErrorDetails) -> str:
    where = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
    message = fault["msg"].removeprefix("Value error, ")
    if isinstance(error := fault.get("ctx", {}).get("error"), UnknownSetting):
        message += f". {_hint(error)}"
    return f"{where[1:]}: {message}" if where else message


def _hint(unknown: UnknownSetting) -> str:
    top_level = [*Settings.model_fields, "send_to"]
    if unknown.name in top_level:
        return "It belongs above the first table."
    tables = [
        f"[{name}]"
        for name, field in Settings.model_fields.items()
        if unknown.name in getattr(field.annotation, "model_fields", ())
    ]
    if tables:
        return f"It belongs under {' or '.join(tables)}."
    known = top_level if "data_dir" in unknown.known else unknown.known
    close = get_close_matches(unknown.name.lower(), known, n=1, cutoff=0.7)
    return f"Did you mean {close[0]!r}?" if close else f"Known here: {', '.join(known)}."
