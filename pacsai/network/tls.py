"""TLS contexts, at version 1.2 or later as BCP 195 and DICOM PS3.15 ask."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pacsai.config.tls import ClientTls, ServerTls
from pacsai.errors import PacsaiError


def server_context(tls: ServerTls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    _load_identity(context, tls.certificate, tls.key)
    if tls.client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
        with _loading(f"the authority {tls.client_ca}"):
            context.load_verify_locations(tls.client_ca)
    return context


def client_context(tls: ClientTls) -> ssl.SSLContext:
    with _loading(f"the authority {tls.ca}"):
        context = ssl.create_default_context(cafile=tls.ca)
    # Hospitals' own authorities often lack extensions that this demands. The chain and name are still checked.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    if tls.certificate:
        _load_identity(context, tls.certificate, tls.key)
    return context


def _load_identity(context: ssl.SSLContext, certificate: Path, key: Path | None) -> None:
    with _loading(f"the certificate {certificate} with the key in {key or certificate}"):
        # With no password at all, OpenSSL would stop and ask at the terminal.
        context.load_cert_chain(certificate, key, password="")


@contextmanager
def _loading(what: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError as error:
        raise PacsaiError(
            f"Cannot load {what}. Files must be PEM, and a key must match and have no passphrase: {error}"
        ) from error
    except OSError as error:
        raise PacsaiError(f"Cannot read {what}: {error.strerror}") from error
