"""C-STORE, and the request for storage commitment."""

from collections.abc import Callable, Sequence

from pydicom import Dataset, dcmread
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import _config, build_context, evt
from pynetdicom.association import Association
from pynetdicom.sop_class import StorageCommitmentPushModel, StorageCommitmentPushModelInstance, Verification
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS

from pacsai.config.destinations import DicomAddress
from pacsai.network.dimse import Entity, PeerError
from pacsai.network.senders.base import Deferred, Refused, Sender, StoredObject, Unreachable
from pacsai.radiograph.syntaxes import RESULT_CLASSES

# Given a path, pynetdicom then sends the file's bytes and does not decode it.
_config.STORE_SEND_CHUNKED_DATASET = True

_SYNTAXES = [ExplicitVRLittleEndian, ImplicitVRLittleEndian]
# A context for each syntax, or a peer that prefers implicit VR would make us re-encode every object.
_CONTEXTS = [
    (sop_class, [syntax]) for sop_class in sorted(set(RESULT_CLASSES.values())) for syntax in _SYNTAXES
]

#: Success, duplicate instance, and the warnings.
_STORED = {0x0000, 0x0111, 0x0001, 0x0107, 0x0116, *range(0xB000, 0xC000)}
#: Processing failure, resource limitation, and out of resources.
_PASSING_FAULTS = {0x0110, 0x0213, *range(0xA700, 0xA800)}
_REQUEST_COMMITMENT = 1


class NoCommitment(Refused):
    """The destination does not offer storage commitment."""


def check_store_status(code: int, what: str) -> None:
    if code not in _STORED:
        meaning = STORAGE_SERVICE_CLASS_STATUS.get(code, ("", "unknown"))[1]
        raise (Deferred if code in _PASSING_FAULTS else Refused)(f"{what} {code:04X} ({meaning})")


class DicomSender(Sender[StoredObject]):
    #: Some archives report on the association that asked, and others on one of their own.
    on_commitment_report: Callable[[evt.Event], tuple[int, None]] | None = None
    _association: Association | None = None

    def send(self, content: StoredObject) -> None:
        association = self._connect()
        syntaxes = self._accepted(content.sop_class_uid)
        if not syntaxes:
            raise Refused(f"It does not accept {UID(content.sop_class_uid).name}. Leave that out of `kinds`.")
        payload = content.path if content.transfer_syntax_uid in syntaxes else dcmread(content.path)
        check_store_status(self._status(lambda: association.send_c_store(payload)), "C-STORE status")

    def request_commitment(self, transaction_uid: str, objects: Sequence[StoredObject]) -> None:
        association = self._connect()
        if not self._accepted(StorageCommitmentPushModel):
            raise NoCommitment("It does not offer storage commitment")
        request = Dataset()
        request.TransactionUID = transaction_uid
        request.ReferencedSOPSequence = list(map(_reference, objects))
        code = self._status(
            lambda: association.send_n_action(
                request, _REQUEST_COMMITMENT, StorageCommitmentPushModel, StorageCommitmentPushModelInstance
            )[0]
        )
        if code:
            raise Deferred(f"The request for storage commitment got status {code:04X}")

    def echo(self) -> str:
        association = self._connect()
        answer = "Accepted an association"
        if self._accepted(Verification):
            if code := self._status(association.send_c_echo):
                raise Unreachable(f"C-ECHO status {code:04X}")
            answer = "Answered C-ECHO"
        if unwanted := sorted(k for k in self.destination.kinds if not self._accepted(RESULT_CLASSES[k])):
            raise Refused(f"{answer}, but does not accept {', '.join(unwanted)}. Leave that out of `kinds`.")
        if self.destination.commitment and not self._accepted(StorageCommitmentPushModel):
            raise NoCommitment(f"{answer}, but does not offer storage commitment. Turn `commitment` off.")
        return f"{answer} and accepts every kind"

    def close(self) -> None:
        if self._association and self._association.is_established:
            self._association.release()
        self._association = None

    def _connect(self) -> Association:
        if self._association and self._association.is_established:
            return self._association
        services = (
            [Verification, StorageCommitmentPushModel] if self.destination.commitment else [Verification]
        )
        contexts = [build_context(*each) for each in _CONTEXTS + [(s, _SYNTAXES) for s in services]]
        handlers = [(evt.EVT_N_EVENT_REPORT, self.on_commitment_report)] if self.on_commitment_report else []
        entity = Entity(self.ae_title, self.destination.timeout_seconds)
        entity.network_timeout = self.destination.timeout_seconds + self.destination.idle_seconds
        peer = DicomAddress.parse(self.destination.address)
        try:
            self._association = entity.connect(
                peer.host, peer.port, peer.ae_title, contexts, self.destination.tls, evt_handlers=handlers
            )
        except PeerError as error:
            raise Unreachable(str(error)) from None
        return self._association

    def _accepted(self, sop_class: str) -> list[UID]:
        assert self._association
        contexts = self._association.accepted_contexts
        return [context.transfer_syntax[0] for context in contexts if context.abstract_syntax == sop_class]

    def _status(self, request: Callable[[], Dataset]) -> int:
        # On a dropped link pynetdicom returns an empty answer, or raises if it had already noticed.
        try:
            answer = request()
        except RuntimeError:
            answer = Dataset()
        if "Status" not in answer:
            assert self._association
            self._association.abort()
            self._association = None
            raise Deferred("The association ended or timed out before an answer came")
        return int(answer.Status)


def _reference(content: StoredObject) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID = content.sop_class_uid
    item.ReferencedSOPInstanceUID = content.sop_instance_uid
    return item
