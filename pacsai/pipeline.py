"""From DICOM files to outcomes: the one path that `analyze` and the workers share."""

import logging
import time
import traceback
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pacsai.config.kinds import DEFAULT_KINDS, ResultKind
from pacsai.config.rules import HeaderRules
from pacsai.errors import NotForUs, PacsaiError, Refusal, Status, Unreadable, Unsuitable
from pacsai.findings import ModelIdentity, Reading
from pacsai.radiograph.decoding import read_frame
from pacsai.radiograph.display import Display, display, halvings
from pacsai.radiograph.eligibility import check_header
from pacsai.radiograph.header import Header, read_header
from pacsai.results.encoded import ResultObject

if TYPE_CHECKING:
    from pacsai.inference.analyser import Analyser

log = logging.getLogger(__name__)

DEFAULT_RULES = HeaderRules()
#: The one code of failure that is our fault, and so worth another try.
INTERNAL_ERROR = "internal_error"


@dataclass(frozen=True)
class Request:
    path: Path
    kinds: Collection[ResultKind] = DEFAULT_KINDS


@dataclass(frozen=True, eq=False)
class Outcome:
    status: Status
    code: str | None
    reason: str | None
    #: Whether the PACS should hear of it. False for the rest of a routed study, or with no study UID.
    reported: bool
    header: Header | None
    reading: Reading | None
    picture: NDArray[np.uint8] | None
    mirrored: bool | None
    results: tuple[ResultObject, ...]
    #: Wall time by stage: header, decode, display, inference, then each kind of result.
    seconds: dict[str, float]


def analyse(
    requests: Sequence[Request], analyser: Analyser, rules: HeaderRules = DEFAULT_RULES
) -> list[Outcome]:
    """One outcome for each request, whatever the files hold. The networks see them as one batch."""
    cases = [_Case(request) for request in requests]
    for case in cases:
        case.read_header(rules)
        case.decode()
    if decoded := [case for case in cases if case.display]:
        start = time.perf_counter()
        verdicts = _read(decoded, analyser)
        share = (time.perf_counter() - start) / len(decoded)
        for case, verdict in zip(decoded, verdicts, strict=True):
            case.seconds["inference"] = share
            case.decide(verdict)
    return [case.outcome(analyser.bundle.identity) for case in cases]


def refuse(
    request: Request, refusal: Refusal, model: ModelIdentity, rules: HeaderRules = DEFAULT_RULES
) -> Outcome:
    """The outcome for a file whose pixels must not be touched again, because they crash or hang a decoder."""
    case = _Case(request)
    case.read_header(rules)
    case.decide(refusal)
    return case.outcome(model)


def warm_up() -> None:
    """Loads the result builders and highdicom's copy of the standard, so that no image waits for them."""
    from pacsai.results import build, report  # noqa: F401

    report.blank_report()


@dataclass
class _Case:
    request: Request
    header: Header | None = None
    display: Display | None = None
    verdict: Reading | Refusal | None = None
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def picture(self) -> NDArray[np.uint8]:
        assert self.display
        return self.display.picture

    @property
    def mirrored(self) -> bool | None:
        return self.header.mirrored if self.header else None

    def decide(self, verdict: Reading | Refusal) -> None:
        """The first refusal stands, unless a later stage finds that the image was never meant for us."""
        if not isinstance(self.verdict, Refusal) or isinstance(verdict, NotForUs):
            self.verdict = verdict

    def read_header(self, rules: HeaderRules) -> None:
        with self._stage("header"):
            self.header = read_header(self.request.path)
            check_header(self.header, rules)

    def decode(self) -> None:
        if self.header is None:
            return
        # A child's image that names no body part may be a hand, and that should get no notice.
        ask_the_pixels = isinstance(self.verdict, Unsuitable) and not self.header.body_part
        if self.verdict and not ask_the_pixels:
            return
        pixels = None
        with self._stage("decode"):
            pixels = read_frame(self.request.path, self.header, halvings=halvings(self.header))
        if pixels is not None:
            with self._stage("display"):
                self.display = display(self.header, pixels)

    def outcome(self, model: ModelIdentity) -> Outcome:
        verdict = self.verdict
        assert verdict
        try:
            results = tuple(self._results(model, verdict))
        except Exception as error:
            verdict, results = _our_fault(error), ()
        refusal = verdict if isinstance(verdict, Refusal) else None
        return Outcome(
            status=refusal.status if refusal else Status.ANALYZED,
            code=refusal.code if refusal else None,
            reason=refusal.message if refusal else None,
            reported=self._reported(verdict),
            header=self.header,
            reading=verdict if isinstance(verdict, Reading) else None,
            picture=self.picture if self.display else None,
            mirrored=self.mirrored,
            results=results,
            seconds=self.seconds,
        )

    def _reported(self, verdict: Reading | Refusal) -> bool:
        """A notice needs a study to be filed under."""
        return isinstance(verdict, Reading) or (
            verdict.reported and bool(self.header and self.header.study_uid)
        )

    def _results(self, model: ModelIdentity, verdict: Reading | Refusal) -> Iterator[ResultObject]:
        if not (self.request.kinds and self.header and self._reported(verdict)):
            return
        # highdicom is slow to import, and `analyze` without --out needs none of it.
        from pacsai.results import build
        from pacsai.results.subject import Subject

        kinds = build.kinds_to_make(self.request.kinds, verdict, self.display)
        subject = Subject(self.header, model, verdict, self.display, kinds)
        for kind in kinds:
            start = time.perf_counter()
            yield build.make(kind, subject)
            self.seconds[kind.value] = time.perf_counter() - start

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        except Refusal as refusal:
            # Its traceback would keep the decoded pixels alive.
            self.decide(refusal.with_traceback(None))
        except Exception as error:
            self.decide(_our_fault(error))
        self.seconds[name] = time.perf_counter() - start


def _read(cases: Sequence[_Case], analyser: Analyser) -> list[Reading | Refusal]:
    try:
        return analyser.read_batch([case.picture for case in cases], [case.mirrored for case in cases])
    except PacsaiError:
        raise
    except Exception as error:
        # One odd picture must not cost the rest of its batch.
        return [_our_fault(error)] if len(cases) == 1 else [_read([case], analyser)[0] for case in cases]


def _our_fault(error: Exception) -> Refusal:
    # The error's text may quote the header, so only its type and place are logged.
    log.error("Unexpected %s at\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return Unreadable(
        INTERNAL_ERROR, f"The analysis failed through a fault in pacsai ({type(error).__name__})."
    )
