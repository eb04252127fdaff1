"""Where results go, and which of them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import (
    Field,
    HttpUrl,
    SecretStr,
    StringConstraints,
    TypeAdapter,
    field_validator,
    model_validator,
)

from pacsai.config.kinds import DEFAULT_KINDS, ResultKind
from pacsai.config.section import AeTitle, Amount, ConfigError, Count, Section
from pacsai.config.tls import ClientTls

#: In a route, in place of result kinds: the findings as one HL7, FHIR or webhook message.
MESSAGE = "message"

_ENDPOINT = re.compile(
    r"(?:(?P<host>[\w-]{1,63}(?:\.[\w-]{1,63})*\.?)|\[(?P<ipv6>[0-9a-fA-F:.]+)\]):(?P<port>\d{1,5})"
)
_AE_TITLE: TypeAdapter[str] = TypeAdapter(AeTitle)


class Protocol(StrEnum):
    DICOM = "dicom"
    DICOMWEB = "dicomweb"
    HL7 = "hl7"
    FHIR = "fhir"
    WEBHOOK = "webhook"


_CARRY_OBJECTS = {Protocol.DICOM, Protocol.DICOMWEB}
_OVER_HTTP = {Protocol.DICOMWEB, Protocol.FHIR, Protocol.WEBHOOK}
_APPLIES_TO = {
    "kinds": _CARRY_OBJECTS,
    "commitment": {Protocol.DICOM},
    "token": _OVER_HTTP,
    "username": _OVER_HTTP,
    "password": _OVER_HTTP,
    "sending_facility": {Protocol.HL7},
    "receiving_application": {Protocol.HL7},
    "receiving_facility": {Protocol.HL7},
    "patient_id_system": {Protocol.FHIR},
    "accession_system": {Protocol.FHIR},
}


def parse_endpoint(text: str) -> tuple[str, int]:
    match = _ENDPOINT.fullmatch(text.strip())
    if not match or not 0 < int(match["port"]) < 65536:
        raise ValueError("expected HOST:PORT with a port from 1 to 65535, such as ris.example.org:2575")
    return match["host"] or match["ipv6"], int(match["port"])


@dataclass(frozen=True)
class DicomAddress:
    ae_title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        title, _, endpoint = text.rpartition("@")
        try:
            return cls(_AE_TITLE.validate_python(title.strip()), *parse_endpoint(endpoint))
        except ValueError:
            raise ValueError(
                "expected AET@HOST:PORT, such as ORTHANC@127.0.0.1:4242, "
                "with an AE title of 1 to 16 ASCII characters and a port from 1 to 65535"
            ) from None


class Destination(Section):
    address: Annotated[str, StringConstraints(strip_whitespace=True)] = Field(
        repr=False, description="AET@HOST:PORT for dicom, HOST:PORT for hl7, otherwise a URL."
    )
    protocol: Protocol = Field(Protocol.DICOM, description="dicom, dicomweb, hl7, fhir or webhook.")
    kinds: frozenset[ResultKind] = Field(DEFAULT_KINDS, min_length=1, description="The objects to send.")
    callers: frozenset[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]] = Field(
        frozenset(), description="Only images from these AE titles or token names. Empty means all."
    )
    commitment: bool = Field(False, description="Ask for storage commitment of what was sent.")
    tls: ClientTls | None = Field(None, description="true, or a table of certificate files.")
    token: SecretStr | None = Field(None, description="A bearer token.")
    username: str | None = Field(None, description="For HTTP basic authentication.")
    password: SecretStr | None = Field(None, description="For HTTP basic authentication.")
    timeout_seconds: Amount = Field(30, le=600, description="How long to wait for each answer.")
    idle_seconds: Amount = Field(5, le=3600, description="How long an unused connection stays open.")
    connections: Count = Field(1, le=32, description="Parallel connections, for a distant or slow peer.")
    sending_facility: str = Field("", description="MSH-4.")
    receiving_application: str = Field("", description="MSH-5.")
    receiving_facility: str = Field("", description="MSH-6.")
    patient_id_system: str | None = Field(None, pattern=r"^\S+$", description="The patient ids' URI.")
    accession_system: str | None = Field(None, pattern=r"^\S+$", description="The accession numbers' URI.")

    @property
    def carries_objects(self) -> bool:
        return self.protocol in _CARRY_OBJECTS

    @property
    def encrypted(self) -> bool:
        return self.tls is not None or self.address.lower().startswith("https://")

    @field_validator("protocol", "kinds", mode="before")
    @classmethod
    def _in_any_case(cls, value: object) -> object:
        if isinstance(value, list):
            return [str(each).lower() for each in value]
        return value.lower() if isinstance(value, str) else value

    @field_validator("tls", mode="before")
    @classmethod
    def _expand_tls_switch(cls, value: object) -> object:
        if isinstance(value, bool | str):
            return ClientTls() if TypeAdapter(bool).validate_python(value) else None
        return value

    @field_validator("token")
    @classmethod
    def _check_token(cls, token: SecretStr | None) -> SecretStr | None:
        # HTTP libraries quote a malformed header in their exceptions.
        if token is None:
            return None
        text = token.get_secret_value().strip()
        if not re.fullmatch(r"[!-~]+", text):
            raise ValueError("a token is printable ASCII without spaces, and without the word Bearer")
        return SecretStr(text)

    @model_validator(mode="after")
    def _check_against_protocol(self) -> Self:
        if self.protocol in _OVER_HTTP:
            self._check_url()
        elif "://" in self.address:
            raise ValueError('the address is a URL, so set protocol to "dicomweb", "fhir" or "webhook"')
        elif self.protocol is Protocol.DICOM:
            DicomAddress.parse(self.address)
        else:
            parse_endpoint(self.address)
        for name, protocols in _APPLIES_TO.items():
            if (
                self.protocol not in protocols
                and getattr(self, name) != type(self).model_fields[name].default
            ):
                raise ValueError(f"{name} applies only to {', '.join(sorted(protocols))}")
        if (self.username is None) != (self.password is None) or (self.token and self.username):
            raise ValueError("give either a token, or both a username and a password")
        return self

    def _check_url(self) -> None:
        try:
            url = HttpUrl(self.address)
        except ValueError:
            raise ValueError("expected a URL, such as https://pacs.example.org/dicom-web") from None
        if url.username or url.password:
            raise ValueError("put the credentials in username and password, not in the URL")
        if self.tls and url.scheme != "https":
            raise ValueError("tls is set, so the URL must start with https://")
        if self.protocol is not Protocol.WEBHOOK and (url.query or url.fragment):
            raise ValueError("expected the service's base URL, without ? or #")

    @property
    def shown_address(self) -> str:
        """A webhook's path or query is often its secret."""
        if self.protocol is not Protocol.WEBHOOK:
            return self.address
        url = urlsplit(self.address)
        return f"{url.scheme}://{url.netloc}"


DestinationName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
Destinations = dict[DestinationName, Destination]


def parse_send_to(values: Iterable[str]) -> Destinations:
    """Named after the AE title if that is enough, so that a backlog follows a corrected address."""
    addresses = {}
    for value in values:
        try:
            addresses[DicomAddress.parse(value)] = value
        except ValueError as error:
            raise ConfigError(f"--send-to {value!r}: {error}") from None
    titles = Counter(_name(address.ae_title) for address in addresses)
    destinations: Destinations = {}
    for address, value in addresses.items():
        name = _name(address.ae_title if titles[_name(address.ae_title)] == 1 else value)
        destinations[f"{name}-{len(destinations)}" if name in destinations else name] = Destination(
            address=value
        )
    return destinations


def _name(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower())[-56:].strip("_") or "pacs"


def route(destinations: Mapping[str, Destination], caller: str) -> dict[str, list[str]]:
    """What each destination gets of an image that `caller` sent."""
    return {
        name: sorted(destination.kinds) if destination.carries_objects else [MESSAGE]
        for name, destination in destinations.items()
        if not destination.callers or caller in destination.callers
    }
