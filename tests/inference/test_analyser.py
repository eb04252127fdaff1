import cv2
import numpy as np
import pytest

from pacsai.errors import NotForUs, Refusal, Unsuitable
from pacsai.findings import Correction, Label, Side
from pacsai.inference.geometry import Box, Pose, resize
from pacsai.radiograph import read_picture
from tests.images import SAMPLES


def overlap(first, second):
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def assert_same_scores(reading, plain, within):
    for label in Label:
        assert reading.findings[label].probability == pytest.approx(
            plain.findings[label].probability, abs=within
        )


def test_the_right_lung_is_on_the_left_of_a_standard_picture(plain, picture):
    assert plain.sides_known and plain.corrections == ()
    assert plain.lungs.shape == plain.heatmap.shape == picture.shape
    assert Box.around(plain.lungs == Side.RIGHT).right < 0.5 < Box.around(plain.lungs == Side.LEFT).left
    assert 0.25 < np.mean(plain.lungs > 0) < 0.5


def test_the_heatmap_stays_in_the_lungs_and_peaks_at_the_probability(plain):
    assert not plain.heatmap[plain.lungs == 0].any()
    assert plain.heatmap.max() / 255 == pytest.approx(plain.findings[Label.PNEUMONIA].probability, abs=0.05)


@pytest.mark.parametrize(
    ("turns", "inverted", "corrections"),
    [
        (1, False, {Correction.ROTATED}),
        (2, False, {Correction.UPSIDE_DOWN}),
        (3, True, {Correction.ROTATED, Correction.INVERTED}),
        (0, True, {Correction.INVERTED}),
    ],
)
def test_a_corrected_picture_scores_alike_and_keeps_its_own_grid(
    analyser, picture, plain, turns, inverted, corrections
):
    pose = Pose(turns)
    reading = analyser.read(pose.apply(255 - picture if inverted else picture))
    assert set(reading.corrections) == corrections
    assert_same_scores(reading, plain, 0.02)
    for side in Side:
        assert overlap(reading.lungs == side, pose.apply(plain.lungs) == side) > 0.98


def test_a_mirrored_picture_gets_sides_only_if_the_header_agrees(analyser, picture):
    mirrored = Pose(mirrored=True).apply(picture)
    unstated, denied, stated = analyser.read_batch([mirrored] * 3, [None, False, True])
    assert not unstated.sides_known and not denied.sides_known
    assert set(np.unique(unstated.lungs)) == {0, 1, 2}
    assert stated.sides_known and stated.corrections == (Correction.MIRRORED,)
    assert Box.around(stated.lungs == Side.RIGHT).left > 0.5
    assert not analyser.read(picture, mirrored=True).sides_known


@pytest.mark.parametrize(
    "change",
    [
        lambda p: resize(p, 482, 512),
        lambda p: resize(p, 2800, 3000),
        lambda p: (255 * (p / 255) ** 1.4).astype(np.uint8),
        lambda p: np.pad(p, 150),
        lambda p: np.pad(p, ((0, 300), (200, 0)), constant_values=255),
        lambda p: cv2.putText(p.copy(), "L PORTABLE", (700, 50), cv2.FONT_HERSHEY_SIMPLEX, 1, 255, 2),
    ],
    ids=["512 px", "3000 px", "gamma", "black border", "white border", "text"],
)
def test_scores_hold_still_under_changes_that_mean_nothing(analyser, picture, plain, change):
    assert_same_scores(analyser.read(change(picture)), plain, 0.08)


def test_the_smallest_picture_is_analysed(analyser, picture, plain):
    assert (
        overlap(analyser.read(resize(picture, 224, 224)).lungs > 0, resize(plain.lungs, 224, 224) > 0) > 0.95
    )


@pytest.mark.parametrize("kept", [Box(bottom=0.55), Box(top=0.4), Box(left=0.3), Box(right=0.7)], ids=str)
def test_cut_off_lungs_are_refused_and_reported(analyser, picture, kept):
    with pytest.raises(Unsuitable):
        analyser.read(np.ascontiguousarray(picture[kept.slices(picture.shape)]))


def test_other_pictures_are_skipped_and_hold_up_nothing(analyser, picture, plain):
    others = [
        read_picture(SAMPLES / "RG3_UNCR.dcm"),
        np.zeros((512, 512), np.uint8),
        np.full((300, 900), 255, np.uint8),
    ]
    *refused, reading = analyser.read_batch([*others, picture])
    assert [type(refusal) for refusal in refused] == [NotForUs] * len(others)
    assert reading.findings == plain.findings


def test_noise_of_any_shape_is_refused_without_a_crash(analyser):
    rng = np.random.default_rng(0)
    pictures = [
        rng.integers(0, 256, shape, np.uint8) for shape in [(1, 1), (1, 1024), (1024, 2), (3, 3), (512, 512)]
    ]
    assert all(isinstance(result, Refusal) for result in analyser.read_batch(pictures))
    assert analyser.read_batch([]) == []


def test_an_unusual_look_is_novel(analyser, picture, plain):
    assert analyser.read(picture // 4).novelty > plain.novelty + 2
