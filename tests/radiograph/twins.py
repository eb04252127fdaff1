"""One picture, stored in every way that a vendor might store it."""

import numpy as np
from pydicom import DataElement, uid

from tests.images import chest, compress, edit, item, set_pixels

LOSSLESS = (
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
)


def picture(rows=384, columns=None):
    """The chest as it should be shown, from 0 to 1."""
    return 1 - chest(rows, columns).pixel_array / 30000


def stored(unit, bits=12, signed=False, monochrome1=False, slope=1, intercept=0, junk=False, **attributes):
    top = 2**bits - 1
    shown = np.rint((1 - unit if monochrome1 else unit) * top).astype(np.int32)
    lowest = -(2 ** (bits - 1)) if signed else 0
    values = (top - shown if slope < 0 else shown) + lowest
    if junk:
        values = values & top | np.random.default_rng(0).integers(0, 2**16, values.shape) & ~top
    ends = np.array([lowest, lowest + top]) * slope + intercept
    header = {
        "PhotometricInterpretation": "MONOCHROME1" if monochrome1 else "MONOCHROME2",
        "RescaleSlope": slope,
        "RescaleIntercept": intercept,
        "WindowCenter": ends.mean() + 0.5,
        "WindowWidth": np.ptp(ends) + 1,
    }
    pixels = values.astype(f"{'i' if signed else 'u'}{1 if bits <= 8 else 2}")
    return set_pixels(chest(8, **(header | attributes)), pixels, bits)


def table(entries, first=0, bits=16, vr="OW"):
    entries = np.rint(entries).astype("<u2")
    return [
        item(
            LUTDescriptor=DataElement(
                "LUTDescriptor", "SS" if first < 0 else "US", [len(entries) % 65536, first, bits]
            ),
            LUTData=DataElement("LUTData", vr, entries.tobytes() if vr == "OW" else entries.tolist()),
        )
    ]


def _no_window(dataset, **attributes):
    return edit(dataset, WindowCenter=None, WindowWidth=None, **attributes)


def _sigmoid(unit):
    inside = np.clip(unit, 0.001, 0.999)
    return stored(0.5 + np.log(inside / (1 - inside)) / 16, WindowWidth=1024, VOILUTFunction="SIGMOID")


def _curve(entries):
    return np.linspace(0, 1, entries) ** 2


def _packed_table(unit):
    packed = np.rint(255 * _curve(256)).astype(np.uint8).tobytes()
    lut = table(np.zeros(256), bits=8)
    lut[0].LUTData = packed
    return _no_window(stored(unit**0.5, 8), VOILUTSequence=lut)


def _rgb(unit, planar=False):
    dataset = set_pixels(stored(unit, 8), np.dstack([np.rint(255 * unit).astype(np.uint8)] * 3))
    if planar:
        edit(dataset, PlanarConfiguration=1).PixelData = np.moveaxis(
            np.frombuffer(dataset.PixelData, np.uint8).reshape(-1, 3), 1, 0
        ).tobytes()
    return dataset


def _ybr_422(unit):
    luma = np.rint(255 * unit).astype(np.uint8).reshape(-1, 2)
    dataset = edit(_rgb(unit), PhotometricInterpretation="YBR_FULL_422")
    dataset.PixelData = np.hstack([luma, np.full_like(luma, 128)]).tobytes()
    return dataset


def _high_bit(unit):
    dataset = stored(unit)
    dataset.PixelData = (dataset.pixel_array << 4).tobytes()
    return edit(dataset, HighBit=15)


FORMS = {
    **{f"{bits} bits": lambda unit, bits=bits: stored(unit, bits) for bits in (8, 10, 15, 16)},
    "MONOCHROME1": lambda unit: stored(unit, monochrome1=True),
    "MONOCHROME1 with INVERSE": lambda unit: stored(unit, monochrome1=True, PresentationLUTShape="INVERSE"),
    "negative slope": lambda unit: stored(unit, slope=-1, intercept=4095),
    "signed": lambda unit: stored(unit, signed=True),
    "data in unused bits": lambda unit: stored(unit, junk=True),
    "stored in the high bits": _high_bit,
    "several windows": lambda unit: stored(unit, WindowCenter=[2048, 100], WindowWidth=[4096, 50]),
    "sigmoid": _sigmoid,
    "VOI LUT": lambda unit: _no_window(stored(unit**0.5), VOILUTSequence=table(65535 * _curve(4096))),
    "VOI LUT, narrow": lambda unit: _no_window(
        stored(unit**0.5), VOILUTSequence=table(1023 * _curve(4096), vr="US")
    ),
    "VOI LUT, 65536 entries": lambda unit: _no_window(
        stored(unit**0.5, 16), VOILUTSequence=table(65535 * _curve(65536))
    ),
    "VOI LUT, signed": lambda unit: _no_window(
        stored(unit**0.5, 15, signed=True), VOILUTSequence=table(4095 * _curve(32768), first=-16384)
    ),
    "VOI LUT, packed bytes": _packed_table,
    "modality LUT": lambda unit: stored(unit**0.5, ModalityLUTSequence=table(4095 * _curve(4096))),
    "RGB": _rgb,
    "RGB by plane": lambda unit: _rgb(unit, planar=True),
    "YBR_FULL_422": _ybr_422,
    **{f"RGB, {each.keyword}": lambda unit, each=each: compress(_rgb(unit), each) for each in LOSSLESS[3:]},
    **{each.keyword: lambda unit, each=each: compress(stored(unit), each) for each in LOSSLESS},
}
