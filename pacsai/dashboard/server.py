"""The HTTP server: cheroot, changed where a silent or oversized client could hold it up."""

import io
import logging
import socket
import ssl
import threading
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from cheroot import server, wsgi
from cheroot.makefile import StreamWriter
from cheroot.ssl.builtin import BuiltinSSLAdapter
from flask import Flask

from pacsai.config.settings import Settings
from pacsai.errors import PacsaiError
from pacsai.network.tls import server_context

log = logging.getLogger(__name__)

THREADS = 100
MAX_HEADER_BYTES = 64 * 1024
MAX_CHUNK_LINE_BYTES = 1024
#: A client only sees a refusal once its body is read. Past this much, it is cut off instead.
MAX_DISCARDED_BYTES = 64 * 1024 * 1024


class HttpServer:
    def __init__(self, app: Flask, settings: Settings) -> None:
        self._settings = settings.dashboard
        self._server = _Server(
            (settings.dashboard.host, settings.http_port),
            app,
            numthreads=THREADS,
            server_name="pacsai",
            request_queue_size=socket.SOMAXCONN,
            timeout=settings.dashboard.silence_seconds,  # type: ignore[arg-type]
        )
        self._thread = threading.Thread(target=self._server.serve, name="http", daemon=True)

    def start(self) -> None:
        settings = self._settings
        if settings.tls:
            self._server.ssl_adapter = _LazyTls(server_context(settings.tls))
        try:
            self._server.prepare()
        except OSError as error:
            raise PacsaiError(
                f"Cannot listen for HTTP on {settings.host} port {self.port}; "
                f"choose another with --http-port. {error}"
            ) from None
        if not (settings.tls or settings.behind_proxy or ip_address(self._server.bind_addr[0]).is_loopback):
            log.warning("HTTP on %s is not encrypted. Set dashboard.tls.", settings.host)
        self._thread.start()

    def stop(self) -> None:
        if self.alive:
            self._server.stop()
            self._thread.join()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def port(self) -> int:
        return int(self._server.bind_addr[1])

    @property
    def url(self) -> str:
        return self._settings.url(self.port)


class _LazyTls(BuiltinSSLAdapter):
    """Shakes hands on a connection's first read. Cheroot would do it in the one thread that accepts."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context

    def wrap(self, sock: socket.socket) -> tuple[ssl.SSLSocket, dict[str, str]]:
        wrapped = self._context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        return wrapped, {"wsgi.url_scheme": "https"}


class _PausableInput(socket.SocketIO):
    paused = False

    def readinto(self, buffer: Any) -> int | None:
        return None if self.paused else super().readinto(buffer)


class _Reader(io.BufferedReader):
    """Cheroot's own reader is pure Python, and copies a radiograph several times."""

    def __init__(self, sock: socket.socket) -> None:
        self._input = _PausableInput(sock, "rb")
        self._socket = sock
        super().__init__(self._input)

    def has_data(self) -> bool:
        """Whether bytes wait where the selector cannot see them.

        It must not read the socket: that would shake hands in the thread that accepts, and a handshake
        that failed there would leave nothing for the selector to wake on.
        """
        if isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
            return True
        self._input.paused = True
        try:
            return bool(self.peek(1))
        finally:
            self._input.paused = False


class _Body(io.RawIOBase):
    """A request's body, a block at a time. Cheroot holds a whole chunk in memory, whatever its size."""

    def __init__(self, source: io.BufferedReader, length: int, chunked: bool) -> None:
        self._source = source
        self._left = 0 if chunked else length
        self._more_chunks = chunked
        self._broken = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            if not self._broken:
                return self._fill(memoryview(buffer))
        except OSError, ValueError:
            self._broken = True
        raise ConnectionAbortedError("The request's body is cut short or malformed.")

    def _fill(self, buffer: memoryview) -> int:
        filled = 0
        while filled < len(buffer) and (self._left or self._next_chunk()):
            wanted = buffer[filled : filled + self._left]
            if self._left < 0 or self._source.readinto(wanted) < len(wanted):
                raise ValueError
            filled += len(wanted)
            self._left -= len(wanted)
            if self._more_chunks and not self._left and self._line():
                raise ValueError
        return filled

    def _next_chunk(self) -> bool:
        if self._more_chunks:
            self._left = int(self._line().partition(b";")[0], 16)
            if not self._left:
                self._more_chunks = False
                self._skip_trailers()
        return self._more_chunks

    def _skip_trailers(self) -> None:
        if all(self._line() for _ in range(MAX_HEADER_BYTES // MAX_CHUNK_LINE_BYTES)):
            raise ValueError

    def _line(self) -> bytes:
        line = self._source.readline(MAX_CHUNK_LINE_BYTES)
        if not line.endswith(b"\r\n"):
            raise ValueError
        return line[:-2]

    def discard(self) -> bool:
        """Whether the end was reached, so that the connection can carry another request."""
        with suppress(OSError):
            for _ in range(MAX_DISCARDED_BYTES // io.DEFAULT_BUFFER_SIZE):
                if not self.read(io.DEFAULT_BUFFER_SIZE):
                    return True
        return False


class _Request(server.HTTPRequest):
    def respond(self) -> None:
        length = int(self.inheaders.get(b"Content-Length", 0))
        self.rfile = body = _Body(self.conn.rfile, length, self.chunked_read)
        self.server.gateway(self).respond()
        if self.chunked_write:
            self.conn.wfile.write(b"0\r\n\r\n")
        if not body.discard():
            self.close_connection = True


class _Connection(server.HTTPConnection):
    RequestHandlerClass = _Request

    def __init__(self, owner: server.HTTPServer, sock: socket.socket, makefile: Any = None) -> None:
        super().__init__(
            owner, sock, lambda _, mode, size: _Reader(sock) if "r" in mode else StreamWriter(sock)
        )

    def _conditional_error(self, request: server.HTTPRequest, response: str) -> None:
        # After a failed handshake there is no channel to answer on.
        if not isinstance(self.socket, ssl.SSLSocket) or self.socket.version():
            with suppress(OSError):
                super()._conditional_error(request, response)  # type: ignore[misc]


class _Server(wsgi.Server):
    ConnectionClass = _Connection
    max_request_header_size = MAX_HEADER_BYTES
    keep_alive_conn_limit = 500

    def process_conn(self, conn: server.HTTPConnection) -> None:
        if conn.last_used is None:
            # A new connection waits with the idle ones, and takes a thread only once it has spoken.
            self.put_conn(conn)
        else:
            super().process_conn(conn)

    def error_log(self, msg: str = "", level: int = logging.INFO, traceback: bool = False) -> None:
        # Clients' broken connections are routine. An exception's text could quote a request.
        if level >= logging.ERROR:
            log.error("The HTTP server dropped a connection: %s", msg.partition("(")[0])
