"""`Image.reading`, read back."""

from typing import Any

from pydantic import BaseModel, field_validator

from pacsai.findings import Correction, Finding, Label, LungOpacity, ModelIdentity, Side


class StoredReading(BaseModel):
    """A `Reading` without its arrays."""

    findings: dict[Label, Finding]
    member_scores: dict[str, dict[Label, float]] = {}
    sides_known: bool
    opacity: dict[Side, LungOpacity] | None
    corrections: list[Correction]
    novelty: float | None = None
    model: ModelIdentity

    @field_validator("opacity", mode="before")
    @classmethod
    def _sides_by_name(cls, stored: dict[str, Any] | None) -> dict[Side, Any] | None:
        return {Side[side.upper()]: lung for side, lung in stored.items()} if stored else None
