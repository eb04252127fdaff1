"""Which of a caller's proposed presentation contexts the listener accepts."""

from collections import defaultdict
from collections.abc import Sequence

from pydicom.uid import UID, ExplicitVRLittleEndian
from pynetdicom.presentation import PresentationContext, build_context
from pynetdicom.sop_class import StorageCommitmentPushModel, Verification

from pacsai.radiograph.syntaxes import TRANSFER_SYNTAXES

_STORAGE_ROOT = "1.2.840.10008.5.1.4.1.1."
_UNCOMPRESSED = tuple(syntax for syntax in TRANSFER_SYNTAXES if not syntax.is_compressed)


def is_storage(sop_class: UID) -> bool:
    """Private, retired and future classes count too: a router would retry a refused one for ever."""
    if sop_class.keyword:
        return sop_class.type == "SOP Class" and " Storage" in sop_class.name
    return sop_class.is_private or sop_class.startswith(_STORAGE_ROOT)


def support(proposed: Sequence[PresentationContext], commitment: bool) -> list[PresentationContext]:
    """Narrow each proposal to the syntax we choose, and return the contexts that accept those.

    Registering every class with every syntax beforehand would add 50 ms to each association.
    """
    chosen: dict[UID, set[UID]] = defaultdict(set)
    for context in proposed:
        sop_class = context.abstract_syntax or UID("")
        if is_storage(sop_class):
            syntax = _choose(context.transfer_syntax, TRANSFER_SYNTAXES)
        elif sop_class == Verification or (commitment and sop_class == StorageCommitmentPushModel):
            syntax = _choose(context.transfer_syntax, _UNCOMPRESSED)
        else:
            continue
        syntaxes = chosen[sop_class]
        if syntax:
            context.transfer_syntax[:] = [syntax]
            syntaxes.add(syntax)
    supported = [build_context(sop_class, list(syntaxes)) for sop_class, syntaxes in chosen.items()]
    for context in supported:
        if context.abstract_syntax == StorageCommitmentPushModel:
            # The archive calls us with its report, and stays the provider of the service.
            context.scu_role, context.scp_role = False, True
    return supported


def _choose(offered: Sequence[UID], known: Sequence[UID]) -> UID | None:
    """The sender's first choice is how it holds the object, and it may be unable to convert to another."""
    first = next((syntax for syntax in offered if syntax in known), None)
    if first in _UNCOMPRESSED and ExplicitVRLittleEndian in offered:
        return ExplicitVRLittleEndian
    return first
