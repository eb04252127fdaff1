"""The HTTP port: dashboard, DICOMweb, health and metrics."""

from pydantic import Field

from pacsai.config.section import Amount, Count, Section
from pacsai.config.tls import ServerTls


class DashboardSettings(Section):
    host: str = Field("127.0.0.1", min_length=1, description="The address that HTTP listens on.")
    tls: ServerTls | None = Field(None, description="A certificate and key, for HTTPS.")
    behind_proxy: bool = Field(
        False, description="Trust X-Forwarded-For, -Proto and -Host from one reverse proxy."
    )
    idle_minutes: Amount = Field(30, le=10080, description="A session ends after this long unused.")
    session_hours: Amount = Field(12, le=720, description="A session ends after this long in any case.")
    max_request_mb: Count = Field(2048, description="The largest upload or DICOMweb request.")
    silence_seconds: Amount = Field(20, le=3600, description="A silent client is dropped after this long.")

    def url(self, port: int) -> str:
        """Where a browser on this machine finds the dashboard."""
        host = "localhost" if self.host in ("0.0.0.0", "::") else self.host
        return f"http{'s' if self.tls else ''}://{f'[{host}]' if ':' in host else host}:{port}"
