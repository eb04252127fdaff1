"""C-STORE requests, streamed into the intake: for the listener, and for backfill's C-GET."""

import logging
import re
from collections.abc import Callable
from typing import cast

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import create_file_meta, encode_file_meta
from pynetdicom.pdu_primitives import P_DATA

from pacsai.config.rules import MAX_OBJECT_BYTES, MIB
from pacsai.network.arrival import Answer, Arrival, StoreStatus
from pacsai.network.transport import INVALID_PDU
from pacsai.radiograph.syntaxes import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION

log = logging.getLogger(__name__)

#: For what is held in memory: commands, and data sets other than stored objects.
MAX_COMMAND_BYTES = 64 * 1024
MAX_MESSAGE_BYTES = 4 * MIB
#: An object past the limit is read to its end, so that its sender gets a status. An endless one is not.
MAX_DISCARDED_BYTES = 2 * MAX_OBJECT_BYTES
#: We do not negotiate asynchronous operations, so a sender that runs this far ahead is faulty.
MAX_UNANSWERED = 4

_PREAMBLE = bytes(128) + b"DICM"
_IS_COMMAND = 0b01


class Receiver(DIMSEServiceProvider):
    """Takes over an association's incoming messages. Call `discard_partial` once it has ended."""

    def __init__(
        self,
        association: Association,
        begin: Callable[[Dataset], Arrival],
        answered: Callable[[Answer], object] = lambda answer: None,
    ) -> None:
        super().__init__(association)
        self._begin = begin
        self.unanswered: list[Arrival] = []
        self._answered = answered
        association.dimse = self
        association.bind(evt.EVT_C_STORE, self._store)

    def receive_primitive(self, primitive: P_DATA) -> None:
        try:
            for context_id, fragment in primitive.presentation_data_value_list:
                self._receive_fragment(context_id, fragment)
        except Exception as error:
            reason = str(error) if isinstance(error, _Violation) else "a malformed message"
            log.warning("Aborted the association with %r: it sent %s", self.assoc.remote["ae_title"], reason)
            self.dul.event_queue.put(INVALID_PDU)

    def discard_partial(self) -> None:
        for arrival in self.unanswered:
            arrival.discard()
        self.unanswered.clear()

    def _receive_fragment(self, context_id: int, fragment: bytes) -> None:
        command_is_whole = self.message is not None and self.message.context_id is not None
        if command_is_whole == bool(fragment[0] & _IS_COMMAND):
            raise _Violation("a command and its data set out of order")
        single = P_DATA()
        single.presentation_data_value_list.append((context_id, fragment))
        super().receive_primitive(single)
        if self.msg_queue.qsize() > MAX_UNANSWERED and self.assoc.is_acceptor:
            raise _Violation("requests without waiting for their answers")
        message = self.message
        if message is None or message.data_set is None:
            return
        if isinstance(message.data_set, Arrival):
            if message.data_set.size > MAX_DISCARDED_BYTES:
                raise _Violation("an object far past the size limit")
        elif isinstance(message, C_STORE_RQ):
            message.data_set = self._open(message.command_set, context_id)
        elif (
            message.encoded_command_set.tell() > MAX_COMMAND_BYTES
            or message.data_set.tell() > MAX_MESSAGE_BYTES
        ):
            raise _Violation("a message past the size limit")

    def _open(self, command: Dataset, context_id: int) -> Arrival:
        if len(self.unanswered) > MAX_UNANSWERED:
            raise _Violation("requests that cannot be answered")
        meta = create_file_meta(
            sop_class_uid=command.AffectedSOPClassUID,
            sop_instance_uid=command.AffectedSOPInstanceUID,
            transfer_syntax=self.assoc._accepted_cx[context_id].transfer_syntax[0],
            implementation_uid=IMPLEMENTATION_CLASS_UID,
            implementation_version=IMPLEMENTATION_VERSION,
        )
        arrival = self._begin(command)
        self.unanswered.append(arrival)
        arrival.write(_PREAMBLE + encode_file_meta(meta))
        return arrival

    def _store(self, event: evt.Event) -> Dataset:
        arrival = cast(C_STORE, event.request).DataSet
        if isinstance(arrival, Arrival):
            answer = arrival.admit()
            self.unanswered.remove(arrival)
        else:
            answer = Answer(StoreStatus.CANNOT_UNDERSTAND, "The request has no data set.")
        self._answered(answer)
        response = Dataset()
        response.Status = int(answer.status)
        if answer.comment:
            response.ErrorComment = re.sub(r"[^ -\[\]-~]", "?", answer.comment)[:64]
        return response


class _Violation(Exception):
    pass
