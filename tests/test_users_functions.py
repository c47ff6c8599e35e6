"""Where and when users' functions are called, and what they are taken to mean."""

import numpy as np
import pytest
import scipy.stats as st

import wgf
from wgf.problems.problem import as_flow
from wgf.terms import Driven

LINE = {"space": wgf.Interval(-4, 4), "initial": st.norm(0, 0.5)}


def test_the_breaks_of_a_problem_and_of_its_terms_are_joined():
    terms = [Driven(lambda x, t: x * t, breaks=[3, 1]), Driven(lambda x, t: x, breaks=2.5)]
    assert as_flow(wgf.Problem(terms=terms, breaks=(1, 2), **LINE)).breaks == (1, 2, 2.5, 3)


@pytest.mark.parametrize("breaks", [[-1], [np.nan], [[1, 2]], "soon"])
def test_breaks_must_be_times(breaks):
    with pytest.raises(ValueError, match="breaks"):
        Driven(lambda x, t: x, breaks=breaks)
    with pytest.raises(ValueError, match="breaks"):
        wgf.Problem(breaks=breaks, **LINE)
