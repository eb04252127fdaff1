"""What STOW-RS, FHIR and webhooks share: one connection, the credentials, and the meaning of a status."""

import json
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from http.client import responses
from typing import Any

import urllib3
from urllib3.exceptions import HTTPError, NewConnectionError, ProtocolError, ReadTimeoutError, SSLError

from pacsai import __version__
from pacsai.config.destinations import Destination
from pacsai.config.tls import ClientTls
from pacsai.network.senders.base import MAX_REPLY_BYTES, Deferred, Refused, Sender, Unreachable
from pacsai.network.tls import client_context

#: These say that the service is down or that we are set up wrongly, and nothing about what was sent.
_NOT_THE_CONTENT = {401, 403, 404, 405, 406, 407, 410, 429, 501, 502, 503, 504}
_PASSING_FAULTS = {408, 409, 423, 425}


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except ValueError, RecursionError:
            return None

    def raise_for_status(self) -> None:
        if 200 <= self.status < 300:
            return
        text = f"HTTP {self.status} {responses.get(self.status, '')}".strip()
        if self.status < 400:
            raise Unreachable(f"{text}. Redirects are not followed: give the final URL.")
        if self.status in (401, 403):
            raise Unreachable(f"{text}. Check the token, or the username and password.")
        if self.status in _NOT_THE_CONTENT:
            raise Unreachable(text)
        raise (Deferred if self.status >= 500 or self.status in _PASSING_FAULTS else Refused)(text)


class HttpClient:
    """Proxy variables are ignored and redirects refused, so patient data goes only to the address given."""

    def __init__(self, destination: Destination) -> None:
        self.destination = destination

    @cached_property
    def _pool(self) -> urllib3.PoolManager:
        options: dict[str, Any] = {"retries": False, "timeout": self.destination.timeout_seconds}
        if self.destination.encrypted:
            tls = self.destination.tls or ClientTls()
            options |= {"ssl_context": client_context(tls), "server_hostname": tls.server_name}
        return urllib3.PoolManager(**options)

    @cached_property
    def _headers(self) -> dict[str, str]:
        headers = {"User-Agent": f"pacsai/{__version__}"}
        if self.destination.token:
            headers["Authorization"] = f"Bearer {self.destination.token.get_secret_value()}"
        elif self.destination.password is not None:
            pair = f"{self.destination.username}:{self.destination.password.get_secret_value()}"
            headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
        return headers

    def request(self, method: str, path: str, headers: dict[str, str], body: bytes | None = None) -> Reply:
        with self.open(method, path, headers, body) as response:
            return Reply(response.status, response.read(MAX_REPLY_BYTES))

    @contextmanager
    def open(
        self, method: str, path: str, headers: dict[str, str], body: bytes | None = None
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        address = self.destination.address
        url = f"{address.rstrip('/')}/{path}" if path else address
        shown = self.destination.shown_address
        # urllib3's own messages hold the URL, which can be a secret.
        try:
            with self._pool.request(
                method, url, body=body, headers=self._headers | headers, redirect=False, preload_content=False
            ) as response:
                yield response
        except SSLError as error:
            raise Unreachable(f"TLS with {shown} failed: {error.args[0]}") from None
        except ProtocolError, ReadTimeoutError:
            raise Deferred("The connection ended or timed out before an answer came") from None
        except HTTPError as error:
            cause = error.__cause__ if isinstance(error, NewConnectionError) else None
            raise Unreachable(f"Cannot reach {shown}: {getattr(cause, 'strerror', 'no answer')}") from None

    def close(self) -> None:
        if "_pool" in self.__dict__:
            self._pool.clear()


class HttpSender[Content](Sender[Content]):
    @cached_property
    def http(self) -> HttpClient:
        return HttpClient(self.destination)

    def close(self) -> None:
        self.http.close()
