"""What a file says about itself, read within limits and without touching its pixels."""

from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset

from pacsai.config.rules import MAX_HEADER_BYTES
from pacsai.radiograph import values
from pacsai.radiograph.parser import Element, open_dicom, truncated
from pacsai.radiograph.values import clean_date, first_item, integer, text

#: Written into every result, and how one is known when a router sends it back.
MANUFACTURER = "pacsai"
DATES_OF_EXPOSURE = ("AcquisitionDate", "StudyDate", "ContentDate", "SeriesDate")
#: Patient directions on a frontal view, as steps to the right and down in the usual display.
DIRECTIONS = {"L": (1, 0), "R": (-1, 0), "F": (0, 1), "H": (0, -1)}


@dataclass(frozen=True, repr=False)
class Header:
    """Text is free of control characters, and empty where the file's value is missing or invalid.

    It is still a peer's text: never make a path of it. There is no repr, to keep it out of logs.
    """

    sop_class_uid: str
    sop_instance_uid: str
    study_uid: str
    series_uid: str
    transfer_syntax: str

    patient_name: str
    patient_id: str
    issuer_of_patient_id: str
    birth_date: str
    sex: str
    age_years: float | None

    accession: str
    study_id: str
    study_date: str
    study_time: str
    study_description: str
    referring_physician: str

    modality: str
    body_part: str
    view: str
    series_description: str
    manufacturer: str
    model: str
    station: str

    rows: int
    columns: int
    frames: int

    #: Where the file meta ends.
    dataset_offset: int
    #: The top-level elements before the pixels.
    dataset: Dataset
    #: The pixels' element and where its value starts.
    pixels_at: tuple[Element, int] | None

    @property
    def has_pixels(self) -> bool:
        return self.pixels_at is not None and self.pixels_at[0].length > 0

    @property
    def own_result(self) -> bool:
        return self.manufacturer.lower() == MANUFACTURER

    @property
    def mirrored(self) -> bool | None:
        """Whether Patient Orientation claims a mirror image of the usual view, however it is turned."""
        steps = [
            DIRECTIONS.get(each[:1]) for each in text(self.dataset, "PatientOrientation").upper().split("\\")
        ]
        match steps:
            case [(row_x, row_y), (column_x, column_y)] if row_x * column_y != row_y * column_x:
                return row_x * column_y < row_y * column_x
        return None


def read_header(path: Path) -> Header:
    """Raises `Unreadable`, and nothing else, whatever the file holds."""
    with open_dicom(path, inflate_at_most=MAX_HEADER_BYTES) as file:
        dataset, pixels = file.scanner.dataset()
        if not dataset:
            raise truncated()
        position = file.scanner.stream.tell()

    birth_date = clean_date(text(dataset, "PatientBirthDate"))
    exposed = next(filter(None, (clean_date(text(dataset, each)) for each in DATES_OF_EXPOSURE)), "")
    return Header(
        sop_class_uid=text(dataset, "SOPClassUID") or text(file.meta, "MediaStorageSOPClassUID"),
        sop_instance_uid=text(dataset, "SOPInstanceUID") or text(file.meta, "MediaStorageSOPInstanceUID"),
        study_uid=text(dataset, "StudyInstanceUID"),
        series_uid=text(dataset, "SeriesInstanceUID"),
        transfer_syntax=str(file.syntax),
        patient_name=text(dataset, "PatientName"),
        patient_id=text(dataset, "PatientID"),
        issuer_of_patient_id=text(dataset, "IssuerOfPatientID"),
        birth_date=birth_date,
        sex=values.clean_sex(text(dataset, "PatientSex")),
        age_years=values.age_in_years(text(dataset, "PatientAge"), birth_date, exposed),
        accession=text(dataset, "AccessionNumber"),
        study_id=text(dataset, "StudyID"),
        study_date=clean_date(text(dataset, "StudyDate")),
        study_time=values.clean_time(text(dataset, "StudyTime")),
        study_description=text(dataset, "StudyDescription"),
        referring_physician=text(dataset, "ReferringPhysicianName"),
        modality=text(dataset, "Modality").upper(),
        body_part=text(dataset, "BodyPartExamined"),
        view=text(dataset, "ViewPosition") or text(first_item(dataset, "ViewCodeSequence"), "CodeMeaning"),
        series_description=text(dataset, "SeriesDescription"),
        manufacturer=text(dataset, "Manufacturer"),
        model=text(dataset, "ManufacturerModelName"),
        station=text(dataset, "StationName"),
        rows=max(integer(dataset, "Rows"), 0),
        columns=max(integer(dataset, "Columns"), 0),
        frames=max(integer(dataset, "NumberOfFrames"), 1),
        dataset_offset=file.dataset_offset,
        dataset=dataset,
        pixels_at=(pixels, position) if pixels else None,
    )
