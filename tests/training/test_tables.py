import cv2
import numpy as np
import pytest

from pacsai.errors import PacsaiError
from pacsai.findings import Label
from pacsai.training.data import load_picture
from pacsai.training.tables import read_table
from tests.images import chest, save

HEADER = "image,split,patient,pneumonia,covid19\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "in").mkdir()
    for name in "abc":
        (tmp_path / "in" / f"{name}.png").touch()

    def read(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_text(text, encoding, newline="")
        rows = read_table(tmp_path / "table.csv")
        return [
            (row.image.name, row.split, row.patient, *(row.truth(label) for label in Label)) for row in rows
        ]

    return read


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "in/a.png,train,007,0,0\nin/b.png,validation,8,,1\nin/c.png,test,9,0,\n",
        "\ufeffImage;Split;Patient;Pneumonia;COVID-19;;\r\nin\\a.png;Train;007;0,0;FALSE;;\r\n;;;;;;\r\n"
        "in\\b.png;val;8;N/A;yes\r\nin\\c.png;TEST;9;no",
        HEADER
        + "in/a.png,ｔｒａｉｎ,００７,0E+00,０\nin/b.png,validation,8\0,,1.00E+00\nin/c.png,test,9,0,\n",
        'Export of chests, 2026\n\ncovid19\t"patient "\timage\tsplit\tpneumonia\n0.0\t007\t in/a.png \ttrain\t0\n'
        "1.0\t8\tin/b.png\tvalidation\tNaN\n\t9\tin/c.png\ttest\t0\n",
    ],
)
def test_a_table_reads_alike_however_it_was_saved(read, text):
    assert read(text) == [
        ("a.png", "train", "007", 0, 0, 1),
        ("b.png", "validation", "8", None, 1, 0),
        ("c.png", "test", "9", 0, None, None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            HEADER + "in/a.png,train,1,0,0\nin/b.png,test,1,0,0",
            r"line 3: this patient is in test .* train .* line 2",
        ),
        (HEADER + "in/a.png,train,1,0,0\nin/a.png,test,2,0,0", "line 3: this image is already listed"),
        (HEADER + "in/z.png,train,1,0,0", "line 2: the image file .*z.png does not exist"),
        (HEADER + "in/a.png,train,1,-1,0", "line 2: pneumonia is '-1'"),
        (HEADER + "in/a.png,holdout,1,0,0", "line 2: split is 'holdout'"),
        (HEADER + "in/a.png,train,,0,0", "line 2: patient is empty"),
        (HEADER + "in/a.png,train,Doe, J,0,0", "line 2: more cells than columns"),
        ("file,label\nin/a.png,1", "no header line with the columns image, split, patient"),
    ],
)
def test_a_fault_names_its_row(read, text, message):
    with pytest.raises(PacsaiError, match=message):
        read(text)


def test_another_encoding_is_named(read):
    with pytest.raises(PacsaiError, match="CSV UTF-8"):
        read(HEADER, "utf-16")


def test_dicom_and_deep_png_load_as_the_same_picture(tmp_path):
    picture = load_picture(save(chest(400), tmp_path / "no-suffix"))
    stretched = cv2.normalize(picture, None, 0, 255, cv2.NORM_MINMAX)
    cv2.imwrite(str(tmp_path / "12-bit.png"), stretched.astype(np.uint16) * 16)
    assert np.array_equal(load_picture(tmp_path / "12-bit.png"), stretched)
    (tmp_path / "notes.txt").write_text("not a picture")
    with pytest.raises(PacsaiError, match=r"notes\.txt"):
        load_picture(tmp_path / "notes.txt")
