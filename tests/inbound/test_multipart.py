from contextlib import suppress

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pacsai.network.dicomweb.media import Media
from pacsai.network.dicomweb.multipart import MAX_PART_HEADER_BYTES, MalformedBody, read_parts, write_parts

NEAR_MISSES = st.lists(
    st.sampled_from([b"\r\n", b"--", b"b", b"\r\n--b", b"\r", b"-", b" ", b"x" * 70]) | st.binary(max_size=3),
    max_size=20,
).map(b"".join)
BLOCK_SIZES = st.integers(1, 200)


def read(body, size=1000, boundary="b"):
    blocks = (body[start : start + size] for start in range(0, len(body), size))
    return [b"".join(part) for part in read_parts(boundary, blocks)]


@settings(max_examples=300)
@given(
    st.lists(NEAR_MISSES, min_size=1, max_size=4), BLOCK_SIZES, st.sampled_from([b"", b"\r\n", b"text\r\n"])
)
def test_parts_come_back_whole_however_the_body_is_cut(contents, size, preamble):
    assume(not any(b"--b" + end in each + b"\r\n" for each in contents for end in (b"--", b"\r\n", b" ")))
    body = (
        preamble
        + b"".join(b"--b \r\nContent-Type: x\r\n\r\n" + each + b"\r\n" for each in contents)
        + b"--b--"
    )
    assert read(body, size) == contents
    with pytest.raises(MalformedBody):
        read(body[:-1], size)


@settings(max_examples=500)
@given(NEAR_MISSES, BLOCK_SIZES)
def test_any_bytes_give_the_same_parts_or_one_kind_of_error(body, size):
    outcomes = []
    for each in (size, 10_000):
        with suppress(MalformedBody):
            outcomes.append(read(body, each))
    assert not outcomes or outcomes == [outcomes[0]] * 2


def test_a_part_may_have_no_headers_but_not_endless_ones():
    assert read(b"--b\r\n\r\ncontent\r\n--b--\r\nepilogue") == [b"content"]
    with pytest.raises(MalformedBody, match="headers"):
        read(b"--b\r\n" + b"x" * MAX_PART_HEADER_BYTES + b"\r\n\r\n\r\n--b--")


def test_what_we_write_we_read():
    content_type, body = write_parts("application/dicom", [("a/b", [b"one", b"two"]), ("a/b", [])])
    assert read(b"".join(body), boundary=Media.parse(content_type).parameters["boundary"]) == [b"onetwo", b""]


@pytest.mark.parametrize(
    "header",
    [
        'multipart/related; type="application/dicom"; boundary="a=b"',
        "Multipart/Related;type=application/dicom;boundary=a=b",
        "multipart/related;  Boundary=a=b; TYPE=Application/DICOM",
    ],
)
def test_quotes_and_case_do_not_matter(header):
    media = Media.parse(header)
    assert (media.holds("application/dicom"), media.holds("image/png")) == (True, False)
    assert media.parameters["boundary"] == "a=b"
