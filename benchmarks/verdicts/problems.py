"""From a seed to a problem: the kinds, their families, and their shares of the study."""

from typing import NamedTuple

import numpy as np

from benchmarks.outside.methods import Array
from benchmarks.verdicts.case import Case, Family
from benchmarks.verdicts.kinds import birth_death, draws, driven, grids, nonlinear, species, wells
from benchmarks.verdicts.kinds.until import stopped


class Kind(NamedTuple):
    """How many seeds of each round a kind takes, and the families that it takes in turn."""

    share: int
    families: list[Family]


#: A round has 30 seeds, and the costly kinds take one each.
KINDS = {
    "wells": Kind(3, [wells.wells]),
    "barrier": Kind(1, [wells.barrier]),
    "kink": Kind(3, [wells.kink]),
    "splitting": Kind(3, [wells.splitting]),
    "unstable": Kind(1, [wells.unstable]),
    "high_dimension": Kind(3, [wells.high_dimension]),
    "plane": Kind(2, [wells.plane]),
    "grid": Kind(
        1,
        [
            grids.slanted_gaussian,
            grids.torus,
            grids.slanted_drop,
            grids.turned_double_well,
            grids.keller_segel,
        ],
    ),
    "nonlinear": Kind(4, [nonlinear.barenblatt, nonlinear.fronts, nonlinear.without_fronts]),
    "singular": Kind(2, [nonlinear.log_gas, nonlinear.power_law, nonlinear.morse]),
    "cap": Kind(2, [nonlinear.jam, nonlinear.queue]),
    "birth_death": Kind(
        1, [birth_death.selected_gaussian, birth_death.sampler, birth_death.cold_selection]
    ),
    "driven": Kind(1, [driven.shaken_trap, driven.switched_trap, driven.conveyor]),
    "until": Kind(
        2,
        [
            stopped(wells.wells, "mean", "variance", "energy"),
            stopped(driven.shaken_trap, "mean", "risk"),
            stopped(wells.high_dimension, "risk", "overlap"),
            stopped(nonlinear.fronts, "variance", "energy"),
            stopped(wells.barrier, "mean"),
            stopped(birth_death.selected_gaussian, "mean", "risk"),
            stopped(wells.unstable, "order"),
        ],
    ),
    "draws": Kind(1, [draws.half_space, draws.exclusive_or, draws.two_clouds]),
}
#: Seeds from this one on draw from these kinds instead.
MORE_SEEDS = 10_000
MORE_KINDS = {
    "species": Kind(2, [species.springs]),
    "joint": Kind(1, [species.segregated]),
    "mobility": Kind(1, [species.crowded]),
    "dirichlet": Kind(2, [species.thin_film, species.phases]),
    "ball": Kind(2, [species.gaussian_in_a_ball, species.barenblatt_in_a_ball]),
    "sphere": Kind(1, [species.heat_on_a_sphere]),
}
EVERY_KIND = KINDS | MORE_KINDS


def family_of(seed: int) -> tuple[str, Family]:
    """The name of a seed's kind, and its family."""
    kinds = KINDS if seed < MORE_SEEDS else MORE_KINDS
    # For each seed of a round, its turn among those of its kind, and that kind.
    places = [(turn, name) for name, kind in kinds.items() for turn in range(kind.share)]
    rounds, place = divmod(seed, len(places))
    turn, name = sorted(places, key=lambda place: place[0])[place]
    share, families = kinds[name]
    return name, families[(rounds * share + turn) % len(families)]


def draw(seed: int) -> tuple[Case, Array]:
    """The case, and its frames: 101 even ones, 6, or the last alone."""
    rng = np.random.default_rng(seed)
    case, stride = family_of(seed)[1](rng), rng.choice([1, 1, 20, 101])
    return case, np.linspace(0, case.end, 101)[::-stride][::-1].copy()
