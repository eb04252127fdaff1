"""What every table of the configuration file is made of."""

from difflib import get_close_matches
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


class Section(BaseModel):
    # Values can be secrets, so errors do not repeat them.
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _name_the_typo(cls, values: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in values if isinstance(values, dict) else ():
            if key not in known and key not in cls.model_fields:
                close = get_close_matches(str(key).lower(), known, n=1, cutoff=0.7)
                hint = f"Did you mean {close[0]!r}?" if close else f"Known here: {', '.join(known)}."
                raise ValueError(f"unknown setting {key!r}. {hint}")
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
    return ((info.context or {}).get("directory", Path()) / path.expanduser()).absolute()


AeTitle = Annotated[str, AfterValidator(_ae_title)]
#: 0 asks the system for a free port.
Port = Annotated[int, Field(ge=0, le=65535), BeforeValidator(_not_a_boolean)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_a_boolean)]
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_a_boolean)]
FilePath = Annotated[Path, BeforeValidator(_not_blank), AfterValidator(_beside_the_file)]
