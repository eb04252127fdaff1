import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pacsai.findings import Zone
from pacsai.inference.geometry import Box, Pose
from pacsai.inference.lungs import Lungs, split_lungs
from pacsai.inference.maps import extent
from pacsai.inference.preprocess import LungCrop, classifier_input, content_box

low, high = st.floats(0, 0.3), st.floats(0.7, 1)
shapes = st.tuples(st.integers(224, 1024), st.integers(224, 1024))


@given(st.builds(Box, low, low, high, high), shapes)
def test_paste_puts_a_crop_back_where_it_came_from(box, shape):
    mask = np.zeros(shape, np.uint8)
    mask[Box(0.4, 0.35, 0.55, 0.6).slices(shape)] = 255
    assert cv2.boundingRect((box.paste(box.crop(mask, 320), shape) > 127).view(np.uint8)) == pytest.approx(
        cv2.boundingRect(mask), abs=2
    )


@given(st.builds(Pose, st.integers(0, 3), st.booleans()))
def test_a_pose_can_be_undone(pose):
    plane = np.arange(12).reshape(3, 4)
    assert np.array_equal(pose.undo(pose.apply(plane)), plane)


@given(st.lists(st.integers(0, 150), min_size=4, max_size=4), st.integers(0, 255))
def test_a_flat_border_is_trimmed_exactly(widths, shade):
    inner = np.random.default_rng(0).integers(0, 256, (300, 280), np.uint8)
    framed = np.pad(inner, (widths[:2], widths[2:]), constant_values=shade)
    assert np.array_equal(framed[content_box(framed).slices(framed.shape)], inner)


def ellipses(*parts):
    inside = np.zeros((192, 192), np.uint8)
    for x, y, width, height in parts:
        cv2.ellipse(inside, (x, y), (width, height), 0, 0, 360, 1, cv2.FILLED)
    return inside


def lungs_of(inside, score=1.0):
    return Lungs(Box(), split_lungs(inside.astype(np.float32) * 10 - 5), score)


def test_the_equalised_input_ignores_the_tone_curve_and_what_is_outside_the_lungs():
    picture = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 128, (320, 320), np.uint8), (3, 3), 0)
    mask = cv2.resize(ellipses((55, 96, 30, 70), (137, 96, 30, 70)) * 255, (320, 320))
    brighter = picture * 2
    brighter[:20, :20] = 255
    first, second = (
        classifier_input(LungCrop(Box(), p, mask), 320, "equalised") for p in (picture, brighter)
    )
    assert np.array_equal(first, second)
    beyond_the_feathering = cv2.dilate(mask, np.ones((19, 19), np.uint8)) == 0
    assert not first[0][beyond_the_feathering].any()


def test_touching_lungs_are_cut_apart_specks_dropped_and_holes_filled():
    inside = ellipses((55, 96, 30, 70), (137, 96, 30, 70), (96, 50, 30, 4), (5, 185, 2, 2))
    inside[90:100, 50:60] = 0
    lungs = lungs_of(inside)
    mask = lungs.mask((192, 192), (1, 2))
    assert lungs.fault() is None
    assert (mask[95, 55], mask[95, 137], mask[185, 5]) == (1, 2, 0)
    assert not (mask[:, 108:] == 1).any() and not (mask[:, :84] == 2).any()


@pytest.mark.parametrize(
    ("inside", "score", "code"),
    [
        (ellipses(), 1.0, "no_lungs"),
        (ellipses((55, 96, 30, 70), (137, 96, 30, 70)), 0.05, "no_lungs"),
        (ellipses((96, 96, 50, 80)), 1.0, "one_lung"),
        (ellipses((20, 20, 12, 12), (170, 170, 12, 12)), 1.0, "implausible_lungs"),
    ],
)
def test_what_cannot_be_a_pair_of_lungs_is_named(inside, score, code):
    assert lungs_of(inside, score).fault().code == code


def test_opacity_is_counted_by_thirds_of_the_lung():
    lung, opaque = np.zeros((2, 100, 20), bool)
    lung[10:70, :10] = True
    opaque[40:] = True
    measured = extent(opaque, lung)
    assert (measured.whole, measured.zones) == (0.5, {Zone.UPPER: 0, Zone.MIDDLE: 0.5, Zone.LOWER: 1})
