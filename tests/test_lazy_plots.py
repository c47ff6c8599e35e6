import pytest
from numpy.testing import assert_allclose

import wgf


def test_error_curves_draw_means_standard_errors_predictions_and_levels():
    ax = wgf.plots.error_curves(
        [20, 10],
        {"_fit $": [[1, 3], [4, 8]]},
        predicted={"theory": ([10, 30], [5, 1])},
        levels={"floor": 0.5},
    )
    ax.figure.canvas.draw()
    points, _, (bars,) = ax.containers[0]
    assert_allclose(points.get_xydata(), [[10, 6], [20, 2]])
    assert_allclose([bar[:, 1] for bar in bars.get_segments()], [[4, 8], [1, 3]])
    assert len(ax.get_legend().get_texts()) == 2
    assert ax.get_yscale() == "log" and ax.get_ylim()[0] < 0.5


def test_an_error_of_zero_stays_visible():
    assert wgf.plots.error_curves([1, 2], [1, 0]).get_yscale() == "linear"


def test_a_curve_of_the_wrong_length_is_named():
    with pytest.raises(ValueError, match="'fit' must have shape"):
        wgf.plots.error_curves([1, 2], {"fit": [1, 2, 3]})
