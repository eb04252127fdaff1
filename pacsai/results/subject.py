"""What all the results of one image have in common."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid

from pacsai.config.kinds import ResultKind
from pacsai.errors import Refusal
from pacsai.findings import ModelIdentity, Reading
from pacsai.radiograph.display import Display
from pacsai.radiograph.header import Header
from pacsai.radiograph.values import text
from pacsai.results import codes, identity
from pacsai.results.encoded import UTF_8, Elements, as_dataset, filled, pack, sequence
from pacsai.results.outlines import Outline, trace

#: For highdicom's constructors. `Subject.common` overwrites every one.
BLANK_INSTANCE: dict[str, Any] = {
    "series_instance_uid": "2.25.0",
    "series_number": 1,
    "sop_instance_uid": "2.25.0",
    "instance_number": 1,
    "manufacturer": "-",
    "manufacturer_model_name": "-",
    "software_versions": "-",
    "device_serial_number": "-",
    "specific_character_set": UTF_8,
}


def new_uid() -> str:
    return str(generate_uid(prefix=None))


@dataclass(frozen=True)
class Instance:
    sop_instance_uid: str = field(default_factory=new_uid)
    series_uid: str = field(default_factory=new_uid)


class Subject:
    """One source image, with its reading or the reason that it has none."""

    def __init__(
        self,
        header: Header,
        model: ModelIdentity,
        verdict: Reading | Refusal,
        display: Display | None,
        kinds: Collection[ResultKind],
    ) -> None:
        self.header, self.model, self.verdict, self.display = header, model, verdict, display
        # All UIDs exist before any object does, because the report refers to the segmentation.
        self.instances = {kind: Instance() for kind in kinds}
        self.source_class = header.sop_class_uid or SecondaryCaptureImageStorage
        self.source = Instance(header.sop_instance_uid or new_uid(), header.series_uid or new_uid())
        self.study_uid = header.study_uid or new_uid()

    @property
    def reading(self) -> Reading:
        assert isinstance(self.verdict, Reading)
        return self.verdict

    @cached_property
    def outlines(self) -> list[Outline]:
        return trace(self.reading.lungs)

    @cached_property
    def source_reference(self) -> Elements:
        return pack(
            ReferencedSOPClassUID=self.source_class, ReferencedSOPInstanceUID=self.source.sop_instance_uid
        )

    @cached_property
    def frame_reference(self) -> Elements:
        return self.source_reference | filled(ReferencedFrameNumber=int(self.header.frames > 1))

    def source_series(self, instances_keyword: str) -> Elements:
        """An item that names the source within its series. The list's keyword differs by SOP class."""
        reference = (
            self.frame_reference if instances_keyword == "ReferencedImageSequence" else self.source_reference
        )
        return pack(SeriesInstanceUID=self.source.series_uid) | sequence(instances_keyword, reference)

    @cached_property
    def derived_image(self) -> Elements:
        lossy = text(self.header.dataset, "LossyImageCompression") == "01"
        purpose = codes.concept(codes.DCM.SourceImageForImageProcessingOperation)
        return (
            sequence(
                "SourceImageSequence", self.frame_reference | pack(PurposeOfReferenceCodeSequence=purpose)
            )
            | sequence("ReferencedSeriesSequence", self.source_series("ReferencedInstanceSequence"))
            | pack(LossyImageCompression="01" if lossy else "00", PatientOrientation="")
        )

    @cached_property
    def made_at(self) -> tuple[str, str, Elements]:
        now, zone = identity.now_at_source(self.header)
        return f"{now:%Y%m%d}", f"{now:%H%M%S}", zone

    @cached_property
    def common(self) -> Elements:
        date, time, zone = self.made_at
        stamps = pack(SeriesDate=date, SeriesTime=time, InstanceCreationDate=date, InstanceCreationTime=time)
        study = identity.patient_and_study(self.header) | pack(StudyInstanceUID=self.study_uid)
        return study | identity.equipment(self.model) | stamps | zone

    @cached_property
    def content_time(self) -> Elements:
        return pack(ContentDate=self.made_at[0], ContentTime=self.made_at[1])


def blank_source() -> Dataset:
    """An image of nobody, from which highdicom builds the parts of a result that never change."""
    unknown = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID")
    return as_dataset(
        **dict.fromkeys((*unknown, "StudyDate", "StudyTime", "ReferringPhysicianName")),
        **dict.fromkeys(("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"), "2.25.0"),
        SOPClassUID=SecondaryCaptureImageStorage,
        Modality="OT",
        Rows=8,
        Columns=8,
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
    )
