"""What backfill needs of a PACS, whatever the protocol."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from pacsai.network.arrival import Answer, StoreStatus
from pacsai.network.dimse import PeerError

#: One match of a query: the text of each attribute, by keyword. Several values are joined by backslashes.
Record = dict[str, str]

STUDY_KEYS = ("StudyInstanceUID", "StudyDate", "AccessionNumber", "ModalitiesInStudy")
SERIES_KEYS = ("SeriesInstanceUID", "Modality", "BodyPartExamined", "Manufacturer")


class Incomplete(PeerError):
    """One study could not be fetched whole. The others still can be."""


class Archive(ABC):
    @abstractmethod
    def find_studies(self, keyword: str, value: str, at_most: int | None = None) -> list[Record]: ...

    @abstractmethod
    def find_series(self, study_uid: str) -> list[Record]: ...

    @abstractmethod
    def fetch(self, study_uid: str, series_uid: str) -> int:
        """Returns how many objects are now in our intake, or raises if any is missing."""

    @abstractmethod
    def close(self) -> None: ...


def check_stored(answers: Sequence[Answer]) -> None:
    for answer in answers:
        if answer.status is StoreStatus.OUT_OF_RESOURCES:
            raise PeerError(answer.comment)
    for answer in answers:
        if answer.status is not StoreStatus.SUCCESS:
            raise Incomplete(answer.comment)
