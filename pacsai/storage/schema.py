"""The tables that an image passes through, from receipt to delivery."""

from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Any

from sqlalchemy import BigInteger, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from pacsai.findings import Call
from pacsai.storage.base import Base, Id, SortableText, now


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    ANALYZED = "analyzed"
    #: Meant for us but refused, and the PACS is told.
    NOT_ANALYZED = "not_analyzed"
    #: The rest of a routed study. Nothing is sent.
    SKIPPED = "skipped"
    FAILED = "failed"


UNFINISHED = (State.QUEUED, State.RUNNING)


class Priority(IntEnum):
    """The lowest goes first."""

    LIVE = 0
    REANALYSIS = 1
    BACKFILL = 2


class Via(StrEnum):
    DIMSE = "dimse"
    STOW = "stow"
    UPLOAD = "upload"
    BACKFILL = "backfill"


class Instance:
    """What DICOMweb says of an object, whether received or made here."""

    sop_class_uid: Mapped[str] = mapped_column(default="")
    sop_instance_uid: Mapped[str] = mapped_column(default="", index=True)
    series_instance_uid: Mapped[str] = mapped_column(default="", index=True)
    transfer_syntax_uid: Mapped[str] = mapped_column(default="")
    modality: Mapped[str] = mapped_column(default="")
    series_description: Mapped[str] = mapped_column(default="")
    series_number: Mapped[int | None]
    instance_number: Mapped[int | None]
    rows: Mapped[int | None]
    columns: Mapped[int | None]
    size: Mapped[int] = mapped_column(BigInteger, default=0)


class Scores:
    pneumonia_probability: Mapped[float | None]
    pneumonia_call: Mapped[Call | None]
    covid19_probability: Mapped[float | None]
    covid19_call: Mapped[Call | None]
    novelty: Mapped[float | None]


class Image(Instance, Scores, Base):
    """One received object, its job and its latest outcome. Header text is as sent, and empty when absent."""

    __tablename__ = "images"
    __table_args__ = (
        UniqueConstraint("fingerprint", "copy"),
        Index(None, "state", "priority", "id"),
        Index(None, "state", "id"),
        Index(None, "patient_id", "id"),
        Index(None, "name_key", "id"),
        Index(None, "accession", "id"),
        Index(None, "study_date", "id"),
        Index(None, "study_instance_uid", "id"),
        Index(None, "pneumonia_call", "id"),
        Index(None, "covid19_call", "id"),
        Index(None, "purged_at", "id"),
        # An erased image's id must never come to mean another patient.
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    #: Its folder in the spool. Random: no text from a peer becomes a path.
    folder: Mapped[str] = mapped_column(unique=True)
    fingerprint: Mapped[str]
    #: Above 0 when the same content came again for a destination that had not yet had it.
    copy: Mapped[int] = mapped_column(default=0)

    patient_id: Mapped[str] = mapped_column(SortableText, default="")
    issuer: Mapped[str] = mapped_column(default="")
    patient_name: Mapped[str] = mapped_column(default="")
    #: The name case-folded, with spaces for carets.
    name_key: Mapped[str] = mapped_column(SortableText, default="")
    birth_date: Mapped[str] = mapped_column(default="")
    sex: Mapped[str] = mapped_column(default="")
    study_instance_uid: Mapped[str] = mapped_column(default="")
    accession: Mapped[str] = mapped_column(SortableText, default="")
    study_id: Mapped[str] = mapped_column(default="")
    #: YYYYMMDD.
    study_date: Mapped[str] = mapped_column(default="")
    study_time: Mapped[str] = mapped_column(default="")
    study_description: Mapped[str] = mapped_column(default="")
    referring_physician: Mapped[str] = mapped_column(default="")
    view: Mapped[str] = mapped_column(default="")

    via: Mapped[Via] = mapped_column(default=Via.DIMSE)
    #: A calling AE title, a token's name or a user's name.
    caller: Mapped[str] = mapped_column(default="")
    #: The machine that took the image. Drift is judged for each.
    device: Mapped[str] = mapped_column(default="")
    #: The kinds of result that each destination wants. Fixed at intake, so workers need no destinations.
    route: Mapped[dict[str, list[str]]] = mapped_column(default=dict)

    state: Mapped[State] = mapped_column(default=State.QUEUED)
    priority: Mapped[int] = mapped_column(default=Priority.LIVE)
    #: Rises with each re-analysis.
    run: Mapped[int] = mapped_column(default=1)
    #: Claims in this run. With `worker` and `run`, it fences off a claim that was given up for lost.
    attempts: Mapped[int] = mapped_column(default=0)
    #: How many of those attempts crashed or hung a worker.
    crashes: Mapped[int] = mapped_column(default=0)
    worker: Mapped[str | None]

    received_at: Mapped[datetime] = mapped_column(default=now, index=True)
    queued_at: Mapped[datetime] = mapped_column(default=now)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]
    #: When retention removed its files.
    purged_at: Mapped[datetime | None]

    reason_code: Mapped[str | None]
    reason: Mapped[str | None]
    #: The digest of the bundle that scored it.
    bundle: Mapped[str | None]
    #: `Reading` without its arrays, as JSON: findings, member_scores, sides_known, opacity (by "right" and
    #: "left"), corrections, novelty and model.
    reading: Mapped[dict[str, Any] | None]


class Result(Instance, Base):
    """A DICOM object made here. It is never changed, so a resend has the same bytes."""

    __tablename__ = "results"

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    image_id: Mapped[int] = mapped_column(Id, ForeignKey("images.id", ondelete="CASCADE"), index=True)
    run: Mapped[int] = mapped_column(default=1)
    kind: Mapped[str]
    #: Its name in the image's folder.
    file: Mapped[str]
    bundle: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)


class DeliveryState(StrEnum):
    PENDING = "pending"
    #: Sent, and waiting for storage commitment.
    COMMITTING = "committing"
    DELIVERED = "delivered"
    FAILED = "failed"


#: Retention spares an image while any of its deliveries is in another state.
SETTLED = (DeliveryState.DELIVERED,)


class Delivery(Base):
    """One object or message, for one destination."""

    __tablename__ = "deliveries"
    __table_args__ = (Index(None, "state", "destination", "priority", "id"),)

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    image_id: Mapped[int] = mapped_column(Id, ForeignKey("images.id", ondelete="CASCADE"), index=True)
    run: Mapped[int] = mapped_column(default=1)
    #: None for a message.
    result_id: Mapped[int | None] = mapped_column(
        Id, ForeignKey("results.id", ondelete="CASCADE"), index=True
    )
    #: A message's id, and a copy of this run's outcome, since a re-analysis replaces the image's.
    message: Mapped[dict[str, Any] | None]
    destination: Mapped[str]
    kind: Mapped[str]
    priority: Mapped[int] = mapped_column(default=Priority.LIVE)
    state: Mapped[DeliveryState] = mapped_column(default=DeliveryState.PENDING)
    #: Tries at which the destination was reached.
    attempts: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[datetime] = mapped_column(default=now)
    #: The next try, or the end of the lease while `holder` is set.
    due_at: Mapped[datetime] = mapped_column(default=now)
    holder: Mapped[str | None]
    delivered_at: Mapped[datetime | None]
    commitment_requests: Mapped[int] = mapped_column(default=0)
    transaction_uid: Mapped[str | None]
    committed_at: Mapped[datetime | None]
    #: Why the last try failed. Never a peer's own words, which could name the patient.
    error: Mapped[str | None]


class Worker(Base):
    __tablename__ = "workers"

    #: Host, process id and a random part.
    name: Mapped[str] = mapped_column(primary_key=True)
    #: "cpu" or "cuda". None while it starts.
    device: Mapped[str | None]
    bundle: Mapped[str | None]
    #: Why it takes no job.
    problem: Mapped[str | None]
    started_at: Mapped[datetime] = mapped_column(default=now)
    seen_at: Mapped[datetime] = mapped_column(default=now)
    #: When it last finished a job.
    progress_at: Mapped[datetime | None]
    finished: Mapped[int] = mapped_column(default=0)


class BundleRole(StrEnum):
    ACTIVE = "active"
    SHADOW = "shadow"


class InstalledBundle(Base):
    __tablename__ = "bundles"

    digest: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    version: Mapped[str]
    role: Mapped[BundleRole | None] = mapped_column(unique=True)
    installed_at: Mapped[datetime] = mapped_column(default=now)
    #: A roll-back clears it, and restores the bundle where it is latest.
    promoted_at: Mapped[datetime | None]


class ShadowScore(Scores, Base):
    """What the shadow bundle made of an image. Never sent anywhere."""

    __tablename__ = "shadow_scores"

    bundle: Mapped[str] = mapped_column(primary_key=True)
    image_id: Mapped[int] = mapped_column(
        Id, ForeignKey("images.id", ondelete="CASCADE"), primary_key=True, index=True
    )
    #: Set when the shadow bundle refused the image.
    reason_code: Mapped[str | None]


class Fact(Base):
    """Something that all of a node's processes must agree on."""

    __tablename__ = "facts"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]
