"""What every table of the configuration file is made of."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from pacsai.errors import PacsaiError


class ConfigError(PacsaiError):
    """A setting is unknown, missing or invalid."""


class UnknownSetting(ValueError):
    def __init__(self, name: str, known: list[str]) -> None:
        super().__init__(f"unknown setting {name!r}")
        self.name = name
        self.known = known


class Section(BaseModel):
    # Values can be secrets, so errors do not repeat them.
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise UnknownSetting(str(key), list(cls.model_fields))
        return values


def _ae_title(text: str) -> str:
    title = text.strip(" ")
    if not (0 < len(title) <= 16 and title.isascii() and title.isprintable()) or "\\" in title:
        raise ValueError("an AE title is 1 to 16 ASCII characters, with no backslash")
    return title


def _not_a_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _not_blank(value: Any) -> Any:
    if isinstance(value, str) and not value.strip():
        raise ValueError("must not be empty")
    return value


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    """A service starts in any directory, so a relative path counts from the configuration file."""
    if not str(path).isprintable():
        raise ValueError("holds a control character. Put a path with backslashes in single quotes.")
    try:
        return ((info.context or {}).get("directory", Path()) / path.expanduser()).absolute()
    except RuntimeError:
        raise ValueError("names a home directory that does not exist") from None


AeTitle = Annotated[str, AfterValidator(_ae_title)]
#: 0 asks the system for a free port.
Port = Annotated[int, Field(ge=0, le=65535), BeforeValidator(_not_a_boolean)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_a_boolean)]
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_a_boolean)]
FilePath = Annotated[Path, BeforeValidator(_not_blank), AfterValidator(_beside_the_file)]
