"""A user's term can say of itself what a built-in one can, and solvers act on it."""

import numpy as np
import pytest
import scipy.stats as st
from cases import unchecked

import wgf
from wgf import FiniteVolume, Particles, Problem, terms
from wgf.flow.problem import as_flow

LINE = {"space": wgf.Interval(-5, 5), "initial": st.norm(1, 0.5)}


class Pairs(terms.Term):
    """(1/2) iint W(|x - y|), without an atom's own pair."""

    def __init__(self, W, **traits):
        self.W = W
        vars(self).update(traits)

    def value(self, points, weights):
        return weights @ self.variation(points, points, weights) / 2

    def variation(self, at, points, weights):
        r = np.abs(at[:, None] - points)
        return np.where(r > 0, self.W(r + (r == 0)), 0) @ weights


class ChasedMean(terms.Term):
    """(mean - t)^2 / 2, so from a mean of 1 it is t - 1 + 2 exp(-t)."""

    driven, pairwise = True, False

    def value(self, points, weights, time):
        return (weights @ points - time) ** 2 / 2

    def variation(self, at, points, weights, time):
        return (weights @ points - time) * at


@pytest.mark.parametrize("solver", [Particles(40), FiniteVolume(200), wgf.JKO(40, order=2)])
def test_a_driven_term_gets_the_time_and_does_work(solver, short_scan):
    run = unchecked(Problem(**LINE, terms=[ChasedMean()]), solver, [0, 0.5, 1.5])
    t = run.times
    assert run.observables["mean"] == pytest.approx(t - 1 + 2 * np.exp(-t), abs=2e-3)
    assert run.balance.ok
    assert run.balance.work == pytest.approx(t - 2 + 2 * np.exp(-t), abs=5e-3)


def test_a_quadratic_term_has_its_sign_tested():
    spring = lambda strength, **traits: Pairs(lambda r: strength * r**2 / 2, **traits)
    rigorous = []
    for term in spring(-0.5), spring(-0.5, quadratic=True), spring(0.5, quadratic=True):
        problem = Problem(lambda x: x**2 / 2, **LINE, terms=[term], temperature=0.5)
        rigorous.append(wgf.certify(problem, wgf.Cells([0, 1], [1])).rigorous)
    assert rigorous == [False, True, False]


def test_a_quadratic_term_moves_cells_as_its_formula_says():
    problem = Problem(**LINE, terms=[Pairs(lambda r: r**2 / 2, quadratic=True)], temperature=1)
    run = unchecked(problem, FiniteVolume(200), [1])
    assert run.observables["variance"] == pytest.approx(1 - 0.75 * np.exp(-2), abs=2e-3)


def test_a_false_claim_to_be_quadratic_is_refused():
    class Cubed(terms.Term):
        quadratic = True
        value = lambda self, points, weights: (weights @ points) ** 3
        variation = lambda self, at, points, weights: 3 * (weights @ points) ** 2 * at

    with pytest.raises(ValueError, match="Cubed is declared quadratic.*quadratic = False"):
        Problem(**LINE, terms=[Cubed()])


def test_sticky_atoms_stay_together():
    term = Pairs(lambda r: r, sticky=True, smooth=False)
    problem = Problem(space=wgf.Euclidean(1), initial=wgf.Atoms([0.0, 1.0]), terms=[term])
    run = unchecked(problem, Particles(), [0.5, 3])
    assert [np.ptp(atoms.points) for atoms in run.measures] == pytest.approx([0.5, 0], abs=1e-6)


def test_a_sum_has_the_traits_that_its_terms_declare():
    log = Pairs(np.log, steep=True, singular=True, costly=False, pair_width=0.1, pitfall="Mind it.")
    total = as_flow(Problem(lambda x: x**2, **LINE, terms=[log])).energy.mean_field
    assert total.steep and total.singular and total.pairwise and not (total.costly or total.convex)
    assert (total.pair_width, total.pitfall) == (0.1, "Mind it.")
    assert total.virial(1e-6) == pytest.approx(1, rel=1e-3)  # r W'(r), which tells a blow-up.
