"""HL7 v2.5.1 ORU^R01 over MLLP."""

import re
import socket
import ssl
import time
from multiprocessing.connection import wait

from pacsai.config.destinations import Destination, parse_endpoint
from pacsai.network.senders.base import MAX_REPLY_BYTES, Deferred, Refused, Sender, Unreachable
from pacsai.network.senders.message import FLAG_NAME, TITLE, Flag, Message
from pacsai.network.tls import client_context
from pacsai.results import wording

START, END = b"\x0b", b"\x1c\r"
LOCAL_CODES = "99PACSAI"

# hl7apy lets line ends and ready-made escape sequences through, so header text would become syntax.
_ESCAPES = str.maketrans(
    {"|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\", "\\": "\\E\\"}
    | {chr(code): f"\\X{code:02X}\\" for code in range(32)}
)

#: Text, or its components.
Field = str | tuple[str, ...]


def _segment(name: str, fields: dict[int, Field]) -> str:
    def encode(field: Field) -> str:
        components = (field,) if isinstance(field, str) else field
        # Two quotes alone would tell the receiver to delete its value.
        return "^".join("\\X2222\\" if c == '""' else c.translate(_ESCAPES) for c in components).rstrip("^")

    first, start = ("MSH|^~\\&", 3) if name == "MSH" else (name, 1)
    return "|".join([first, *(encode(fields.get(n, "")) for n in range(start, max(fields) + 1))])


def control_id(message: Message) -> str:
    return message.id[:20]


def _observations(message: Message) -> list[dict[int, Field]]:
    def local(code: str, text: str) -> Field:
        return code.upper(), text, LOCAL_CODES

    # "A" is abnormal. "N" for normal is never sent.
    abnormal = "A" if message.flag is Flag.PRIORITY else ""
    flag = local(message.flag, message.flag.text)
    found: list[dict[int, Field]] = [{2: "CWE", 3: local("flag", FLAG_NAME), 5: flag, 8: abnormal}]
    for label, finding in message.findings.items():
        name, call = wording.NAMES[label], wording.call_text(finding)
        found.append({2: "CWE", 3: local(label, name), 5: local(call.replace(" ", "_"), call)})
        for what, value in (("probability", finding.probability), ("threshold", finding.threshold)):
            if value is not None:
                found.append({2: "NM", 3: local(f"{label}_{what}", f"{name}, {what}"), 5: f"{value:.6f}"})
    found += [
        {2: "TX", 3: local("report", TITLE), 4: str(n), 5: line} for n, line in enumerate(message.lines, 1)
    ]
    found.append({2: "ST", 3: ("110180", "Study Instance UID", "DCM"), 5: message.image.study_instance_uid})
    found.append({2: "ST", 3: local("image", "SOP Instance UID"), 5: message.image.sop_instance_uid})
    return found


def encode(message: Message, destination: Destination, ae_title: str) -> bytes:
    image, issued = message.image, f"{message.issued:%Y%m%d%H%M%S%z}"
    family, given, middle, prefix, suffix = message.name_parts
    header: dict[int, Field] = {
        3: ae_title,
        4: destination.sending_facility,
        5: destination.receiving_application,
        6: destination.receiving_facility,
        7: issued,
        9: ("ORU", "R01", "ORU_R01"),
        10: control_id(message),
        11: "P",
        12: "2.5.1",
        18: "UNICODE UTF-8",
    }
    patient: dict[int, Field] = {
        1: "1",
        3: (image.patient_id, "", "", image.issuer),
        5: (family, given, middle, suffix, prefix),
        7: image.birth_date,
        8: image.sex,
    }
    request: dict[int, Field] = {
        1: "1",
        3: image.accession,
        4: ("CXR_AI", TITLE, LOCAL_CODES),
        7: image.study_date and image.study_date + image.study_time[:6],
        18: image.accession,
        22: issued,
        24: "RAD",
        25: "P",
    }
    segments = [_segment("MSH", header), _segment("PID", patient), _segment("OBR", request)]
    segments += [
        _segment("OBX", {1: str(n), 11: "P"} | obx) for n, obx in enumerate(_observations(message), 1)
    ]
    return "".join(f"{segment}\r" for segment in segments).encode()


def read_acknowledgement(frame: bytes) -> tuple[str, str] | None:
    """MSA-1 and MSA-2: the verdict, and the id of the message that it is about."""
    text = frame.lstrip(START + b"\r\n").decode("latin-1")
    if not text.startswith("MSH") or len(text) < 4:
        return None
    for segment in re.split("[\r\n]", text):
        match segment.split(text[3]):
            case ["MSA", "AA" | "CA" | "AE" | "CE" | "AR" | "CR" as verdict, about, *_]:
                return verdict, about.strip()
    return None


class Hl7Sender(Sender[Message]):
    _socket: socket.socket | None = None
    _unread = b""

    def send(self, content: Message) -> None:
        connection = self._connect()
        try:
            connection.sendall(START + encode(content, self.destination, self.ae_title) + END)
            verdict = self._await_verdict(connection, control_id(content))
        except OSError:
            self.close()
            raise Deferred("The connection ended or timed out before this message was acknowledged") from None
        # HL7 v2.5.1 section 2.9.2: a reject can be for a passing cause, such as a system that is down.
        if verdict in ("AR", "CE"):
            raise Deferred(f"Acknowledged with {verdict}. The receiver's log says why.")
        if verdict in ("AE", "CR"):
            raise Refused(f"Acknowledged with {verdict}. The receiver's log says why.")

    def echo(self) -> str:
        self._connect()
        return "Accepted a connection (MLLP has no echo)"

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._unread = None, b""

    def _connect(self) -> socket.socket:
        # Between messages there is nothing to read, unless the peer has hung up.
        if self._socket and not wait([self._socket], 0):
            return self._socket
        self.close()
        host, port = parse_endpoint(self.destination.address)
        tls = self.destination.tls
        try:
            self._socket = socket.create_connection((host, port), self.destination.timeout_seconds)
            if tls:
                self._socket = client_context(tls).wrap_socket(
                    self._socket, server_hostname=tls.server_name or host
                )
        except OSError as error:
            self.close()
            failure = "TLS failed with" if isinstance(error, ssl.SSLError) else "Cannot reach"
            raise Unreachable(f"{failure} {self.destination.address}: {error.strerror or error}") from None
        return self._socket

    def _await_verdict(self, connection: socket.socket, expected: str) -> str:
        deadline = time.monotonic() + self.destination.timeout_seconds
        while time.monotonic() < deadline and len(self._unread) < MAX_REPLY_BYTES:
            frame, ended, rest = self._unread.partition(END)
            if ended:
                self._unread = rest
                # One about another message is a second, late answer to that one.
                if (answer := read_acknowledgement(frame)) and answer[1] == expected:
                    return answer[0]
            elif received := connection.recv(65536):
                self._unread += received
            else:
                break
        raise ConnectionError
