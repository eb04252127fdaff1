"""Which images the node takes on, judged by their headers, and the limits on any object."""

from pydantic import Field

from pacsai.config.section import Section

MIB = 1024 * 1024

# A 43 cm detector at 100 µm gives 18.5 million pixels in 37 MB, under a header of a few hundred elements.
MAX_OBJECT_BYTES = 256 * MIB
MAX_INFLATED_BYTES = MAX_OBJECT_BYTES
MAX_HEADER_BYTES = 32 * MIB
MAX_ELEMENTS = 500_000
MAX_SEQUENCE_DEPTH = 32
MAX_PIXELS = 64_000_000
MIN_SIDE = 224


class HeaderRules(Section):
    """An empty field never refuses an image. Case, accents and punctuation do not matter."""

    modalities: tuple[str, ...] = Field(
        ("CR", "DX", "DR", "RG", "XR", "OT", "SC"),
        description="Modalities to analyse. An empty list accepts all.",
    )
    body_parts: tuple[str, ...] = Field(
        (
            *("CHEST", "THORA", "TORA", "LUNG", "PULM", "POUMON", "BRUST", "PECHO", "CXR", "RIB", "HEART"),
            *("UNKNOWN", "OTHER", "胸", "흉부", "ГРУД"),
        ),
        description="Body Part Examined must contain one of these. An empty list accepts all.",
    )
    refused_views: tuple[str, ...] = Field(
        (
            *("LL", "RL", "LAT", "LATERAL", "LLAT", "RLAT", "XTABLE", "SEITLICH", "PROFIL"),
            *("LLD", "RLD", "DECUB", "DECUBITUS", "OBL", "OBLIQUE", "LLO", "RLO", "LAO", "RAO", "LPO", "RPO"),
        ),
        description="An image is skipped when its View Position has one of these words.",
    )
    minimum_age: float = Field(18, ge=0, le=120, description="In years. The model saw adults. 0 accepts all.")
    refuse_for_processing: bool = Field(True, description="Skip raw detector images (FOR PROCESSING).")
    refuse_multiframe: bool = Field(True, description="When false, the first frame is analysed.")
