"""The grey-scale pipeline (modality LUT, then VOI, then one inversion), folded into one lookup table."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from pacsai.radiograph.decoding import Layout, Pixels
from pacsai.radiograph.values import first_item, number, text

Values = NDArray[np.float32]

#: A stated VOI that leaves less contrast than this was written for other pixels.
LEAST_CONTRAST = 0.1


@dataclass(frozen=True, eq=False)
class Table:
    first_input: int
    entries: NDArray[np.uint16]

    @classmethod
    def read(cls, dataset: Dataset, keyword: str, signed_input: bool) -> Self | None:
        """From the raw bytes, because the descriptor's and the data's VRs are ambiguous and often wrong."""
        item = first_item(dataset, keyword)
        descriptor, data = (_raw_words(item, each) for each in ("LUTDescriptor", "LUTData"))
        if len(descriptor) != 3 or not len(data):
            return None
        count = int(descriptor[0]) or 65536
        if descriptor[2] <= 8 and len(data) == (count + 1) // 2 < count:
            data = data.astype("<u2").view(np.uint8).astype(np.uint16)
        first = descriptor.view(np.int16)[1] if signed_input else descriptor[1]
        return cls(int(first), data[:count]) if np.ptp(data[:count]) else None

    def look_up(self, values: Values) -> Values:
        index = np.clip(values - self.first_input, 0, len(self.entries) - 1)
        return self.entries[np.rint(index).astype(np.intp)].astype(np.float32)

    def to_unit(self, values: Values) -> Values:
        """By the table's real range: descriptors often claim more bits than the entries use."""
        return (self.look_up(values) - self.entries.min()) / np.float32(np.ptp(self.entries))


def _raw_words(item: Dataset, keyword: str) -> NDArray[np.uint16]:
    element = item.get_item(keyword, keep_deferred=True)
    if element is None or not isinstance(element.value, bytes):
        return np.empty(0, np.uint16)
    order = "<" if getattr(element, "is_little_endian", True) else ">"
    return np.frombuffer(element.value, f"{order}u2", len(element.value) // 2).astype(np.uint16)


@dataclass(frozen=True)
class Window:
    center: float
    width: float
    function: str = "LINEAR"

    @classmethod
    def read(cls, dataset: Dataset) -> Self | None:
        center, width = number(dataset, "WindowCenter", 0), number(dataset, "WindowWidth", 0)
        function = text(dataset, "VOILUTFunction").upper()
        if function not in ("SIGMOID", "LINEAR_EXACT"):
            function = "LINEAR" if width > 1 else "LINEAR_EXACT"
        return cls(center, width, function) if width > 0 else None

    @classmethod
    def spanning(cls, values: Values) -> Self:
        """Leaves out the extremes, which are markers and dead pixels."""
        low, high = np.percentile(values, [0.5, 99.5]).tolist()
        return cls((low + high) / 2, high - low or 1.0, "LINEAR_EXACT")

    def to_unit(self, values: Values) -> Values:
        if self.function == "SIGMOID":
            return (1 + np.tanh(2 * (values - self.center) / self.width)) / 2
        inset = int(self.function == "LINEAR")
        return np.clip((values - self.center + inset / 2) / (self.width - inset) + 0.5, 0, 1)


@dataclass(frozen=True)
class Rescale:
    slope: float = 1.0
    intercept: float = 0.0

    def look_up(self, values: Values) -> Values:
        return values * self.slope + self.intercept


@dataclass(frozen=True)
class Tone:
    modality: Table | Rescale
    voi: Table | Window
    inverted: bool

    @classmethod
    def choose(cls, dataset: Dataset, layout: Layout, sample: Pixels) -> Self:
        """The header's first VOI that shows `sample`, or else the sample's own range."""
        slope, intercept = number(dataset, "RescaleSlope", 1), number(dataset, "RescaleIntercept", 0)
        rescale = Rescale(slope, intercept) if 1e-9 < abs(slope) < 1e9 and abs(intercept) < 1e9 else Rescale()
        modality = Table.read(dataset, "ModalityLUTSequence", layout.signed) or rescale
        inverted = layout.photometric == "MONOCHROME1" or text(dataset, "PresentationLUTShape") == "INVERSE"
        values = modality.look_up(sample.astype(np.float32))
        tone = cls(modality, Window.spanning(values), inverted)
        can_be_negative = bool(modality.look_up(np.array(layout.range, np.float32)).min() < 0)
        for voi in (Table.read(dataset, "VOILUTSequence", can_be_negative), Window.read(dataset)):
            with np.errstate(all="ignore"):
                if voi and np.ptp(np.percentile(voi.to_unit(values), [5, 95])) >= LEAST_CONTRAST:
                    return replace(tone, voi=voi)
        return tone

    def to_unit(self, stored: Pixels) -> Values:
        """From 0 to 1, before any inversion."""
        return self.voi.to_unit(self.modality.look_up(stored.astype(np.float32)))

    def apply(self, stored: Pixels) -> NDArray[np.uint8]:
        lowest, highest = int(stored.min()), int(stored.max())
        inputs = np.arange(lowest, highest + 1)
        unit = self.to_unit(inputs)
        table = np.empty(2 ** (8 * stored.itemsize), np.uint8)
        # Negative inputs index from the end, which is where their two's complements point.
        table[inputs] = np.rint(255 * (1 - unit if self.inverted else unit))
        return table.take(stored.view(f"u{stored.itemsize}"), mode="clip")
