"""conformance.md, held against what is really negotiated."""

import re
from contextlib import closing
from pathlib import Path

import pytest
from pydicom import uid
from pynetdicom import AllStoragePresentationContexts, build_context, sop_class

from pacsai.config import rules
from pacsai.config.destinations import Destination
from pacsai.config.settings import Settings
from pacsai.network import listener, receiving, transport
from pacsai.network.dicomweb import matching, qido, stow
from pacsai.network.senders import sender_for
from pacsai.radiograph.syntaxes import IMAGE_CLASSES, RESULT_CLASSES
from tests.inbound.doors import Doors
from tests.peers import Receiver

STATEMENT = (Path(__file__).parents[2] / "conformance.md").read_text("utf-8")


def rows(heading):
    """The body of the last table under a heading."""
    section = re.split(r"\n#+ ", STATEMENT.partition(f" {heading}\n")[2])[0]
    body = section.rpartition("---|\n")[2].partition("\n\n")[0]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in body.splitlines()]


def uids(heading):
    return {row[1] for row in rows(heading)}


@pytest.fixture(scope="module")
def doors(tmp_path_factory):
    with Doors(tmp_path_factory.mktemp("doors"), on_commitment_report=lambda event: (0, None)) as doors:
        yield doors


def accepted(doors, contexts):
    found = []
    for start in range(0, len(contexts), 127):
        with doors.association(build_context(sop_class.Verification), *contexts[start : start + 127]) as link:
            found += link.accepted_contexts[1:]
    return found


@pytest.mark.parametrize("analysed", sorted(uids("Analysed SOP classes")))
def test_exactly_the_listed_syntaxes_are_accepted(doors, analysed):
    contexts = accepted(doors, [build_context(analysed, syntax) for syntax in uid.AllTransferSyntaxes])
    assert {context.transfer_syntax[0] for context in contexts} == uids("Accepted transfer syntaxes")


def test_every_storage_class_and_only_the_listed_services_are_accepted(doors):
    known = {each for each in vars(sop_class).values() if isinstance(each, sop_class.SOPClass)}
    taken = {context.abstract_syntax for context in accepted(doors, list(map(build_context, sorted(known))))}
    assert taken >= {context.abstract_syntax for context in AllStoragePresentationContexts}
    services = {each for each in taken if not re.search(r"Storage( -|$)", each.name) and each.keyword}
    assert services == uids("Other accepted SOP classes")
    assert set(IMAGE_CLASSES) == uids("Analysed SOP classes")


def test_the_implementation_names_itself_as_stated(doors):
    with doors.association(build_context(sop_class.Verification)) as link:
        ours = link.acceptor
        stated = [row[1] for row in rows("2. Implementation model")]
        assert [ours.implementation_class_uid, ours.implementation_version_name] == stated[:2]
        assert ours.maximum_length == transport.MAX_PDU_BYTES


def test_the_created_classes_are_those_that_are_proposed():
    table = re.findall(r"\| ([\d.]+) \| (`.+`) \|", STATEMENT)
    stated = {kind: name for name, kinds in table for kind in re.findall(r"`(\w+)`", kinds)}
    assert stated == RESULT_CLASSES
    with Receiver() as pacs, closing(sender_for(Destination(address=pacs.address), "PACSAI")) as sender:
        sender.echo()
        proposed = pacs.ae.active_associations[0].requestor.requested_contexts
    assert {each.abstract_syntax for each in proposed} == {*stated.values(), sop_class.Verification}


def test_the_search_keys_are_those_that_match():
    keys = {key for _, names in rows("5. DICOMweb") for key in names.split(", ")}
    assert keys == {*matching.ATTRIBUTES, "ModalitiesInStudy"}


def test_the_limits_are_those_in_force():
    def number(text):
        digits, _, unit = text.partition(" ")
        return int(digits.replace(",", "")) * {"": 1, "KiB": 2**10, "MiB": 2**20}[unit]

    default = Settings()
    assert [number(value) for _, value in rows("9. Limits")] == [
        *(rules.MAX_OBJECT_BYTES, rules.MAX_INFLATED_BYTES, rules.MAX_HEADER_BYTES),
        *(rules.MAX_ELEMENTS, rules.MAX_SEQUENCE_DEPTH, rules.MAX_PIXELS),
        *(transport.MAX_PDU_BYTES, transport.MAX_NEGOTIATION_BYTES, receiving.MAX_MESSAGE_BYTES),
        *(default.listener.max_associations, listener.MAX_WAITING, default.listener.timeout_seconds),
        *(default.dashboard.max_request_mb << 20, stow.MAX_PARTS, qido.MAX_RESULTS, qido.MAX_OFFSET),
        *(default.worker.timeout_seconds, default.worker.memory_mb << 20, default.worker.tries),
    ]
