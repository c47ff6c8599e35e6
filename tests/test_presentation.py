"""What a user sees: labels, titles, the standard figure, and a notebook."""

import nbclient
import nbformat
import numpy as np
import pytest
import scipy.stats as st
from test_docs import ROOT, blocks

import wgf
from wgf import problems

TEACHER = wgf.data.SingleIndex(4, "erf")


@pytest.mark.parametrize(
    "label, shown",
    [
        ("$n/d$", "$n/d$"),
        (r"width $\sqrt{m}$ at $d$", r"width $\sqrt{m}$ at $d$"),
        (r"$\bad$", r"\$\bad\$"),
        ("$5 and $6", r"\$5 and \$6"),
        ("US$", r"US\$"),
    ],
)
def test_a_label_is_mathematics_where_that_is_valid(label, shown):
    ax = wgf.plots.error_curves([1, 2], {"fit": [[1, 3], [4, 8]]}, xlabel=label)
    ax.figure.canvas.draw()
    assert ax.get_xlabel() == shown


@pytest.mark.parametrize(
    "times, scale",
    [(np.geomspace(1e-3, 1, 9), "log"), ([0, *np.geomspace(1e-3, 1, 9)], "log"), (1.0, "linear")],
)
def test_the_time_axis_follows_the_frames(times, scale):
    figure = wgf.solve(problems.gaussian(), wgf.FiniteVolume(), times).plot()
    assert [ax.get_xscale() for ax in figure.axes if ax.get_xlabel() == "time"] == [scale] * 3


@pytest.mark.parametrize("dim, panels", [(2, 4), (3, 2)])
def test_a_plot_of_atoms_has_no_empty_panel(dim, panels):
    problem = wgf.Problem(lambda x: x @ x, space=wgf.Euclidean(dim), initial=st.norm())
    axes = wgf.solve(problem, wgf.Particles(20), 0.1).plot().axes
    assert len(axes) == panels and all(ax.lines or ax.collections for ax in axes)


@pytest.mark.parametrize(
    "make, settings",
    [
        (
            lambda: problems.network(TEACHER, "erf", outer_rate=3, sphere=True),
            "outer_rate=3 sphere",
        ),
        (lambda: problems.network(TEACHER, "erf", outer="fixed", ridge=0.1), "outer=fixed ridge"),
        (lambda: problems.symmetric_network(5, "erf", "erf", outer_rate=7), "outer_rate=7"),
        (lambda: problems.porous_medium(3), "exponent=3"),
        (lambda: problems.gaussian(stiffness=2.5), "stiffness=2.5"),
    ],
)
def test_a_problem_shows_each_setting_that_is_not_the_default(make, settings):
    run = wgf.solve(problem := make(), wgf.Particles(30), [0, 0.001])
    for text in repr(problem), repr(run), run.plot().get_suptitle():
        assert [setting for setting in settings.split() if setting not in text] == []
        assert "birth_death" not in text and "bias" not in text


def test_a_notebook_runs_the_first_page_and_shows_each_figure_once(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = [*blocks(ROOT / "docs/getting-started.md"), "run.plot()", "report.plot();", "report"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, cwd=str(tmp_path), kernel_name="python3")
    count = lambda cell, kind: sum(kind in out.get("data", ()) for out in cell.outputs)
    assert [count(cell, "image/png") for cell in notebook.cells[-3:]] == [1, 1, 0]
    assert count(notebook.cells[-1], "text/html") == 1
