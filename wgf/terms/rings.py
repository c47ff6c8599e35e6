"""The terms of a flow on a ball or a sphere, for a measure that is uniform on each ring."""

from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.meridians import Meridian
from wgf.geometry.mesh import cell_nodes
from wgf.geometry.space import dot
from wgf.kernels.base import PairKernel
from wgf.kernels.low_rank import compress
from wgf.kernels.radial import RadialKernel
from wgf.kernels.rings import Newtonian, RingTable
from wgf.terms.driven import Driven
from wgf.terms.functional import CellForm, Functional, OneBody, Zero
from wgf.terms.interaction import TwoBody
from wgf.terms.potential import one_body
from wgf.terms.weighted import Weighted, weighted

#: A driven V is tried for its symmetry at these times.
_TIMES = (0.0, 0.0137, 0.31, 1.7, 11.3, 97.0)


def why_not_symmetric(term: Functional, meridian: Meridian) -> str | None:
    """What keeps a term from the reduced coordinate, as a clause."""
    term, name = term.inner if isinstance(term, Weighted) else term, meridian.coordinate
    if isinstance(term, OneBody):
        count, kept = 200 if term.in_python or term.driven else 4000, True
        for time in _TIMES if term.driven else _TIMES[:1]:
            try:
                kept = kept and meridian.holds(term.at(time).V, count, term.jitter)
            except (ArithmeticError, LookupError, ValueError):  # It may be undefined so late.
                break
        return None if kept else f"V does not depend on the {name} alone."
    if not isinstance(term, TwoBody):
        return "a Fit or a Term of your own has no known symmetry."
    if isinstance(term.kernel, RadialKernel):
        if term.kernel.profile.power <= 1 - meridian.space.dimension:
            return "W is so singular that its mean over one ring is infinite. Soften it."
        return None
    if _is_radial(term, meridian) or (term.smooth and _is_invariant(term, meridian)):
        return None
    return f"U changes under a rotation that keeps the {name}, or has a kink and is not radial."


def _is_radial(term: TwoBody, meridian: Meridian) -> bool:
    points = meridian.probes(12)[1]
    chords = np.linalg.norm(points[:, None] - points, axis=2)
    return _close(term.U(points, points), _of_the_chord(term, meridian)(chords), term)


def _is_invariant(term: TwoBody, meridian: Meridian) -> bool:
    points, kept = meridian.probes(12)[1], int(meridian.curved)
    noise = np.random.default_rng(1).standard_normal((meridian.space.dim - kept,) * 2)
    turned = np.hstack([points[:, :kept], points[:, kept:] @ np.linalg.qr(noise)[0]])
    mirrored = points * np.append(np.ones(meridian.space.dim - 1), -1)
    return all(_close(term.U(points, points), term.U(x, x), term) for x in (turned, mirrored))


def _close(a: Array, b: Array, term: Functional) -> bool:
    return bool(np.allclose(a, b, 0, 1e-7 * np.abs(a).max() + term.jitter))


def _of_the_chord(term: TwoBody, meridian: Meridian) -> Callable[[Array], Array]:
    """U as a function of the flat distance, for one that is radial."""
    angle = lambda chord: 2 * np.arcsin(np.minimum(chord / 2, 1))
    if isinstance(kernel := term.kernel, RadialKernel):
        profile = kernel.profile
        return lambda c: profile.level + profile.table(angle(c) if kernel.geodesic else c)[0]
    place = angle if meridian.curved else lambda c: np.minimum(c, meridian.reach) - meridian.line.b
    end = meridian.points(place(np.zeros(1)))
    return lambda c: term.U(meridian.points(place(c)), end).reshape(c.shape)


def on_rings(term: Functional, meridian: Meridian, probes: Array) -> Functional:
    """A symmetric term on the reduced coordinate, where `probes` are a few points."""
    if isinstance(term, Weighted):
        return weighted(on_rings(term.inner, meridian, probes), term.mass)
    if isinstance(term, TwoBody):
        radial = isinstance(term.kernel, RadialKernel) or _is_radial(term, meridian)
        sphere = meridian.space.dim if radial and meridian.curved else 0
        return _Averaged(_kernel(term, meridian, radial), term, sphere)
    if isinstance(term, Zero):
        return term
    along = lambda s, time=0.0: term.at(time).V(meridian.points(s)).reshape(np.shape(s))
    if term.driven:
        return Driven(lambda s, time: along(s, float(time)))._on_space(meridian.line, probes)
    return one_body(along, None, meridian.line, probes, "")


def _kernel(term: TwoBody, meridian: Meridian, radial: bool) -> PairKernel:
    W, (turns, shares) = _of_the_chord(term, meridian), meridian.turns
    flat = isinstance(term.kernel, RadialKernel) and not meridian.curved
    if flat and Newtonian.fits(profile := term.kernel.profile, meridian.space.dim):  # type: ignore[attr-defined]
        return Newtonian(profile)

    def matrix(s: Array, t: Array) -> Array:
        if isinstance(term.kernel, RadialKernel):
            return meridian.mean(W, *meridian.chords(s, t))
        rows = (term.U(meridian.points(s), meridian.points(t, turn)) for turn in turns)
        return np.asarray(sum(share * row for share, row in zip(shares, rows)))

    if term.smooth and not term.steep and (low := compress(matrix, meridian.line, 1e-11)):
        return low
    if not radial:
        raise ValueError("U has too fine a detail to be averaged over rings. Solve with Particles.")
    return RingTable(W, meridian)


class _Averaged(TwoBody):
    """It keeps the `whole` term, from which a blow-up is told.

    `sphere` is the dim of a sphere whose uniform law it leaves at rest, or 0.
    """

    def __init__(self, kernel: PairKernel, whole: Functional, sphere: int) -> None:
        super().__init__(kernel)
        self.sphere = sphere
        self.whole, self.steep, self.convolves = whole, whole.steep, whole.steep
        self.convex = self.convex or whole.convex

    def virial(self, distance: float) -> float:
        return self.whole.virial(distance)

    def visits_cell_pairs(self) -> bool:
        return self.pairwise

    def on_cells(self, edges: Array) -> CellForm:
        if not isinstance(self.kernel, Newtonian):
            form = super().on_cells(edges)
            return _level_when_uniform(form, edges, self.sphere) if self.sphere else form
        # Poisson's equation by finite volumes: a face feels the mass within it.
        centres = (edges[1:] + edges[:-1]) / 2
        rises = self.kernel.profile.table(edges[1:-1])[1] * np.diff(centres)
        W = self.U(centres[-1:], centres[-1:])[0, 0] - np.append(np.cumsum(rises[::-1])[::-1], 0)

        def poisson(masses: Array, time: float) -> tuple[float, Array]:
            beyond = np.append(np.cumsum((masses * W)[:0:-1])[::-1], 0)
            psi = W * np.cumsum(masses) + beyond
            return dot(masses, psi) / 2, psi

        return poisson


def _level_when_uniform(form: CellForm, edges: Array, dim: int) -> CellForm:
    """Less the cells' error in the uniform law's Psi, which would split a branch point in two."""
    nodes, shares = cell_nodes(edges)
    uniform = np.diff(edges) * (shares @ np.sin(nodes) ** (dim - 2))
    energy, psi = form(uniform / uniform.sum(), 0.0)
    error = psi - 2 * energy

    def level(masses: Array, time: float) -> tuple[float, Array]:
        psi = form(masses, time)[1] - error * masses.sum() - dot(masses, error)
        return dot(masses, psi) / 2, psi

    return level
