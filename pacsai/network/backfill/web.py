"""Backfill by QIDO-RS and WADO-RS."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urlencode

from pacsai.config.destinations import Destination
from pacsai.intake import Intake, Origin
from pacsai.network.arrival import receive
from pacsai.network.backfill.archive import SERIES_KEYS, STUDY_KEYS, Archive, Incomplete, Record, check_stored
from pacsai.network.dicomweb.media import Media
from pacsai.network.dicomweb.model import json_tag, json_values
from pacsai.network.dicomweb.multipart import BLOCK_BYTES, MalformedBody, read_parts
from pacsai.network.dimse import PeerError
from pacsai.network.senders.base import Deferred, Refused
from pacsai.network.senders.http import HttpClient, Reply
from pacsai.storage.schema import Priority, Via

PAGE = 100

_AS_HELD = 'multipart/related; type="application/dicom"; transfer-syntax=*'


class WebArchive(Archive):
    def __init__(self, source: Destination, name: str, intake: Intake) -> None:
        self._client = HttpClient(source)
        self._intake = intake
        self._origin = Origin(Via.BACKFILL, name, Priority.BACKFILL)

    def find_studies(self, keyword: str, value: str, at_most: int | None = None) -> list[Record]:
        return self._search("studies", STUDY_KEYS, {keyword: value}, at_most)

    def find_series(self, study_uid: str) -> list[Record]:
        return self._search(f"studies/{_segment(study_uid)}/series", SERIES_KEYS, {})

    def fetch(self, study_uid: str, series_uid: str) -> int:
        path = f"studies/{_segment(study_uid)}/series/{_segment(series_uid)}"
        try:
            with self._client.open("GET", path, {"Accept": _AS_HELD}) as response:
                if response.status not in (401, 403, 200):
                    raise Incomplete(f"The archive answered a retrieval with HTTP {response.status}.")
                Reply(response.status, b"").raise_for_status()
                boundary = Media.parse(response.headers.get("Content-Type", "")).parameters.get("boundary")
                parts = read_parts(boundary, response.stream(BLOCK_BYTES))
                answers = [receive(self._intake, self._origin, part) for part in parts]
                response.read(BLOCK_BYTES)
        except (Deferred, MalformedBody) as error:
            raise Incomplete(str(error)) from None
        check_stored(answers)
        if not answers:
            raise Incomplete("The archive sent an empty series.")
        return len(answers)

    def close(self) -> None:
        self._client.close()

    def _search(
        self, path: str, keys: Sequence[str], match: dict[str, str], at_most: int | None = None
    ) -> list[Record]:
        """Pages on until nothing new comes, since a server may shorten a page, or ignore the offset."""
        records: dict[str, Record] = {}
        offset = 0
        while at_most is None or len(records) < at_most:
            fields = [("includefield", json_tag(key)) for key in keys]
            query = urlencode([*match.items(), *fields, ("limit", PAGE), ("offset", offset)], quote_via=quote)
            page = [{key: _text(item, key) for key in keys} for item in self._page(f"{path}?{query}")]
            known = len(records)
            records |= {record[keys[0]]: record for record in page}
            offset += len(page)
            # No server's limit is as low as a study's few series, so one more request would be wasted.
            if len(records) == known or len(page) < PAGE // 10:
                break
        return list(records.values())

    def _page(self, path: str) -> list[Any]:
        try:
            reply = self._client.request("GET", path, {"Accept": "application/dicom+json"})
            reply.raise_for_status()
        except (Deferred, Refused) as error:
            raise Incomplete(f"A search of the archive failed: {error}") from None
        page = reply.json() if reply.body else []
        if not isinstance(page, list):
            raise PeerError("The archive's answer is not DICOM JSON. Is this its DICOMweb root?")
        return page


def _segment(uid: str) -> str:
    if not uid.strip("."):
        raise Incomplete("The archive lists a study or series with an invalid UID.")
    return quote(uid, safe="")


def _text(dataset: Any, keyword: str) -> str:
    return "\\".join(str(value or "").strip() for value in json_values(dataset, keyword))
