"""SciPy's other kinds of law, with the methods of a frozen ``scipy.stats`` one."""

from types import SimpleNamespace
from typing import Any

import numpy as np


def as_frozen(law: Any) -> Any:
    """A random variable such as ``Normal`` or ``Mixture``, or a ``gaussian_kde``; else `law`."""
    if isinstance(law, type) and hasattr(law, "icdf"):
        raise TypeError(f"initial is the class {law.__name__}. Call it with its parameters.")
    if hasattr(law, "icdf") and hasattr(law, "sample"):
        # Continuous ones have a pmf too, which is 0.
        discrete = hasattr(law, "pmf") and np.any(law.pmf(law.icdf(0.5)) > 0)
        return SimpleNamespace(
            rvs=lambda size, random_state: law.sample(size, rng=random_state),
            cdf=law.cdf,
            ppf=law.icdf,
            support=law.support,
            **({"pmf": law.pmf} if discrete else {"pdf": law.pdf}),
        )
    if hasattr(law, "resample") and hasattr(law, "dataset"):
        rvs = lambda size, random_state: law.resample(np.prod(size), random_state).T
        if law.d > 1:
            return SimpleNamespace(rvs=rvs, pdf=_tabulated(law) if law.d == 2 else None)
        return SimpleNamespace(rvs=rvs, **_on_a_line(law))
    return law


def _nodes(kde: Any, axis: int, per_width: int, most: int) -> Any:
    """An estimate costs its whole sample at each point, so it is taken at these alone."""
    width, x = np.sqrt(kde.covariance[axis, axis]), kde.dataset[axis]
    low, high = x.min() - 8 * width, x.max() + 8 * width
    return np.linspace(low, high, int(min(per_width * (high - low) / width, most)))


def _on_a_line(kde: Any) -> dict[str, Any]:
    from scipy.interpolate import CubicSpline

    x = _nodes(kde, 0, 12, 20_000)
    below, fine = CubicSpline(x, kde(x)).antiderivative(), np.linspace(x[0], x[-1], 64 * len(x))
    levels = np.maximum.accumulate(np.maximum(below(fine), 0))
    levels /= levels[-1]
    return {
        "cdf": lambda at: np.interp(at, fine, levels),
        "pdf": kde,
        "ppf": lambda level: np.interp(level, levels, fine),
        "support": lambda: (x[0], x[-1]),
    }


def _tabulated(kde: Any) -> Any:
    from scipy.interpolate import RectBivariateSpline

    x, y = (_nodes(kde, axis, 4, 300) for axis in (0, 1))
    values = kde(np.reshape(np.meshgrid(x, y, indexing="ij"), (2, -1))).reshape(len(x), -1)
    spline = RectBivariateSpline(x, y, values)
    return lambda points: np.maximum(spline.ev(*points.T), 0)
