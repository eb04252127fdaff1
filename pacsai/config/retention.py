"""The `[retention]` table."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from pacsai.config.section import Amount, Count, Section

Days = Annotated[Amount, Field(le=100_000)]


class RetentionSettings(Section):
    #: Images, results and previews are removed after this long.
    file_days: Days = 30
    #: An image's record, with its patient and scores, is removed after this long, and never before its files.
    record_days: Days = 365
    #: The oldest files go early when images and results take more than this.
    max_gb: Amount | None = None
    #: The oldest files go early when the disk has less than this free.
    keep_free_mb: Count = 1024
    #: New images are refused when less is free, so that those accepted can still be finished.
    reserve_mb: Count = 256

    @model_validator(mode="after")
    def _frees_before_it_refuses(self) -> Self:
        if self.keep_free_mb < self.reserve_mb:
            raise ValueError(f"keep_free_mb ({self.keep_free_mb}) must be at least reserve_mb")
        return self
