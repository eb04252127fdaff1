"""What the workers can read and what they write. Light enough for the listener to import."""

from pydicom import uid

from pacsai import __version__
from pacsai.config.kinds import ResultKind

IMPLEMENTATION_CLASS_UID = uid.UID("2.25.208411769352781045127306654017739406133")
IMPLEMENTATION_VERSION = f"PACSAI_{__version__}"[:16]

#: In order of preference: a sender that offers several is never made to compress with loss.
#: Deflated files are read, but peers are not invited to send them.
TRANSFER_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.JPEG2000Lossless,
    uid.RLELossless,
    uid.JPEGLSNearLossless,
    uid.HTJ2K,
    uid.JPEG2000,
    uid.JPEGExtended12Bit,
    uid.JPEGBaseline8Bit,
)

IMAGE_CLASSES = (
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
    uid.DigitalXRayImageStorageForProcessing,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
)

RESULT_CLASSES = {
    ResultKind.SR: uid.ComprehensiveSRStorage,
    ResultKind.SEG: uid.SegmentationStorage,
    ResultKind.LUNGS: uid.SecondaryCaptureImageStorage,
    ResultKind.HEATMAP: uid.SecondaryCaptureImageStorage,
    ResultKind.NOTICE: uid.SecondaryCaptureImageStorage,
    ResultKind.GSPS: uid.GrayscaleSoftcopyPresentationStateStorage,
    ResultKind.SR_3D: uid.Comprehensive3DSRStorage,
    ResultKind.PDF: uid.EncapsulatedPDFStorage,
}
