"""Who may send images to the node, and where it listens."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Self

from pydantic import Field, TypeAdapter, field_validator, model_validator

from pacsai.config.section import AeTitle, Amount, Count, Section
from pacsai.config.tls import ServerTls

ANY_TITLE = "*"
_AE_TITLE: TypeAdapter[str] = TypeAdapter(AeTitle)


@dataclass(frozen=True)
class Caller:
    """One entry of the allowed callers: `AET`, `AET@10.0.0.5` or `*@10.0.0.0/24`."""

    ae_title: str
    network: IPv4Network | IPv6Network | None

    @classmethod
    def parse(cls, text: str) -> Self:
        title, network = text.rsplit("@", 1) if "@" in text else (text, None)
        if network is None and re.fullmatch(r"\*|\d+(\.\d+){3}(/\d+)?", title.strip()):
            raise ValueError("write any title from an address as '*@10.0.0.0/24', or set accept_any_caller")
        try:
            return cls(
                _AE_TITLE.validate_python(title),
                None if network is None else ip_network(network.strip(), strict=False),
            )
        except ValueError:
            raise ValueError(
                f"{text!r} is not a caller. Write an AE title of 1 to 16 ASCII characters, then optionally "
                "an IP address or network with no port, as in 'PACS@10.0.0.5'"
            ) from None

    def matches(self, ae_title: str, address: str) -> bool:
        return self.ae_title in (ANY_TITLE, ae_title) and (
            self.network is None or ip_address(address) in self.network
        )


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class ListenerSettings(Section):
    host: str = Field("127.0.0.1", description="The address to listen on. 0.0.0.0 is every IPv4 interface.")
    allowed_callers: tuple[str, ...] = Field(
        (), description="Who may call, each as AET, AET@ADDRESS or *@NETWORK. Needed beyond loopback."
    )
    accept_any_caller: bool = Field(False, description="Listen beyond loopback with no list of callers.")
    require_called_title: bool = Field(False, description="Reject callers that ask for another AE title.")
    max_associations: Count = Field(100, description="More at once are told to try again later.")
    timeout_seconds: Amount = Field(60, le=86400, description="A caller silent this long is dropped.")
    tls: ServerTls | None = Field(None, description="When set, the port speaks only TLS.")

    @field_validator("allowed_callers")
    @classmethod
    def _callers_parse(cls, callers: tuple[str, ...]) -> tuple[str, ...]:
        for caller in callers:
            Caller.parse(caller)
        return callers

    @model_validator(mode="after")
    def _exposure_is_chosen(self) -> Self:
        if self.allowed_callers and self.accept_any_caller:
            raise ValueError("set either allowed_callers or accept_any_caller, not both")
        if not (is_loopback(self.host) or self.allowed_callers or self.accept_any_caller):
            raise ValueError(
                f"listening on {self.host!r} reaches beyond this machine: list who may send, as in "
                'allowed_callers = ["PACS@10.0.0.5"], or set accept_any_caller = true'
            )
        return self


class DicomwebSettings(Section):
    allowed_origins: tuple[str, ...] = Field(
        (), description="Web viewers that may call from a browser, each as https://HOST[:PORT]."
    )

    @field_validator("allowed_origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        cleaned = tuple(origin.strip().removesuffix("/").lower() for origin in origins)
        for origin in cleaned:
            if not re.fullmatch(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d+)?", origin):
                raise ValueError(f"{origin!r} is not an origin: write https://HOST[:PORT], with no path")
        return cleaned
