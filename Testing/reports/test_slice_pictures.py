import base64
import io

import numpy as np
import pytest
from PIL import Image, ImageColor

from abdomenct.reports.slice_pictures import PREDICTED_COLOUR, REFERENCE_COLOUR, slice_picture
from abdomenct.reports.worst_cases import AxialSlice


def drawn(*arguments):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(slice_picture(*arguments).split(",")[1]))), int)


def box_of(pixels):
    """Top, left, bottom and right."""
    places = np.argwhere(pixels)
    return [*places.min(axis=0), *(places.max(axis=0) + 1)]


def near(picture, colour):
    return np.abs(picture - ImageColor.getrgb(colour)).max(axis=2) < 60


def test_outlines_and_the_ring_lie_on_their_pixels_and_millimetres_are_square():
    reference, predicted, nothing = np.zeros((3, 60, 200), bool)
    reference[:20, 30:130], predicted[30, 100] = True, True
    axial = AxialSlice(0, (3, 1), np.where(reference, 40, -1000), reference, predicted, nothing)
    picture = drawn(axial, (39, 179))  # The view is 190 mm wide, from 35 mm above the slice and 10 mm within it.

    def in_view(*mm):
        return pytest.approx(np.add(mm, [35, -10] * 2) * 440 / 190, abs=2.5)

    assert box_of(near(picture, REFERENCE_COLOUR)) == in_view(0, 30, 60, 130)
    assert box_of(near(picture, PREDICTED_COLOUR)) == in_view(90, 100, 93, 101)
    assert np.add(box_of(near(picture, "#ff4d4d")), [21, 21, -21, -21]) == in_view(118.5, 179.5, 118.5, 179.5)
    assert picture[150, 160].tolist() == pytest.approx([128] * 3, abs=2)
    assert picture[70, 160].max() < 5  # Beyond the slice.


def test_a_slice_with_no_outline_is_shown_whole():
    nothing = np.zeros((100, 200), bool)
    picture = drawn(AxialSlice(0, (1, 1), np.full((100, 200), 240), nothing, nothing, nothing))
    assert box_of(picture[:, 40:].min(axis=2) > 128) == pytest.approx([128, 0, 312, 363], abs=1)
