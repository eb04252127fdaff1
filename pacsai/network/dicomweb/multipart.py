"""multipart/related bodies (RFC 2387), a block at a time. Form parsers refuse them or hold whole parts."""

import re
import uuid
from collections.abc import Iterable, Iterator

from pacsai.errors import PacsaiError

BLOCK_BYTES = 1024 * 1024
MAX_PART_HEADER_BYTES = 16 * 1024

_AFTER_BOUNDARY = re.compile(rb"(--)|[ \t]{0,64}(?=\r\n)")
_AFTER_BOUNDARY_BYTES = 66

Block = bytes | memoryview


class MalformedBody(PacsaiError):
    pass


def read_parts(boundary: str | None, blocks: Iterable[bytes]) -> Iterator[Iterator[Block]]:
    """Yield the content of each part. Content ends without an error only if the part arrived whole."""
    if not boundary:
        raise MalformedBody("The Content-Type names no boundary.")
    scanner = _Scanner(boundary.encode(), iter(blocks))
    section: Iterator[Block] = scanner.section()
    while True:
        # The preamble, or what the caller left unread.
        for _ in section:
            pass
        if scanner.closed:
            return
        scanner.skip_headers()
        section = scanner.section()
        yield section


def write_parts(part_type: str, parts: Iterable[tuple[str, Iterable[bytes]]]) -> tuple[str, Iterator[bytes]]:
    """Return the Content-Type and the body for parts given as (Content-Type, content)."""
    boundary = uuid.uuid4().hex

    def body() -> Iterator[bytes]:
        for content_type, content in parts:
            yield f"--{boundary}\r\nContent-Type: {content_type}\r\n\r\n".encode()
            yield from content
            yield b"\r\n"
        yield f"--{boundary}--".encode()

    return f'multipart/related; type="{part_type}"; boundary={boundary}', body()


class _Scanner:
    def __init__(self, boundary: bytes, blocks: Iterator[bytes]) -> None:
        self._delimiter = b"\r\n--" + boundary
        self._blocks = blocks
        # The first boundary may open the body, with no line break before it.
        self._buffer = b"\r\n"
        self._position = 0
        self.closed = False

    def section(self) -> Iterator[Block]:
        """Everything up to the next boundary."""
        while not (found := self._find_boundary()):
            end = max(self._position, len(self._buffer) - len(self._delimiter) - _AFTER_BOUNDARY_BYTES)
            yield memoryview(self._buffer)[self._position : end]
            self._position = end
            self._read_more()
        end, after = found
        yield memoryview(self._buffer)[self._position : end]
        self._position, self.closed = after.end(), bool(after[1])

    def skip_headers(self) -> None:
        while (end := self._buffer.find(b"\r\n\r\n", self._position, self._header_limit)) < 0:
            if len(self._buffer) >= self._header_limit:
                raise MalformedBody(f"A part's headers are longer than {MAX_PART_HEADER_BYTES} bytes.")
            self._read_more()
        self._position = end + 4

    @property
    def _header_limit(self) -> int:
        return self._position + MAX_PART_HEADER_BYTES

    def _find_boundary(self) -> tuple[int, re.Match[bytes]] | None:
        start = self._position
        while (start := self._buffer.find(self._delimiter, start)) >= 0:
            if after := _AFTER_BOUNDARY.match(self._buffer, start + len(self._delimiter)):
                return start, after
            start += 1
        return None

    def _read_more(self) -> None:
        block = next(self._blocks, None)
        if block is None:
            raise MalformedBody("The body ends before its closing boundary.")
        self._buffer, self._position = self._buffer[self._position :] + block, 0
