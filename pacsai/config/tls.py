"""Certificates for either end of a TLS connection. All files are PEM."""

from typing import Self

from pydantic import Field, model_validator

from pacsai.config.section import FilePath, Section


class ServerTls(Section):
    certificate: FilePath = Field(description="Our certificate, followed by any intermediates.")
    key: FilePath = Field(description="Its private key, without a passphrase.")
    client_ca: FilePath | None = Field(
        None, description="When set, callers must show a certificate signed by this authority."
    )


class ClientTls(Section):
    ca: FilePath | None = Field(None, description="The authority to trust. By default, the system's.")
    certificate: FilePath | None = Field(None, description="Our certificate, for a peer that asks for one.")
    key: FilePath | None = Field(None, description="Its private key, without a passphrase.")
    server_name: str | None = Field(None, description="The name in the peer's certificate, if not its host.")

    @model_validator(mode="after")
    def _key_has_certificate(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError("a key needs its certificate")
        return self
