"""Where JAX does a sum, and in what precision. JAX is imported only when that is asked."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.errors import TooLarge
from wgf._base.memory import free_memory

_FOR_A_GPU = 'pip install "jax[cuda13]"'
#: A block's share of the work needs about this many arrays of its size.
_ARRAYS = 8


@dataclass(frozen=True)
class Device:
    """One of JAX's devices, by its platform and its id, and the precision of the sums there."""

    platform: str
    number: int = 0
    single: bool = False

    @classmethod
    def of(cls, device: Any, precision: Any) -> "Device | None":
        """Check a user's `device` and `precision`. None stands for numba."""
        single = checks.choice(precision, "precision", ["double", "single"]) == "single"
        if device is None:
            if single:
                raise ValueError(
                    'precision="single" needs a device, since numba sums in double precision. '
                    'Add device="gpu" or device="cpu", or leave precision out.'
                )
            return None
        if isinstance(device, str):
            device = _devices(checks.choice(device, "device", ["gpu", "cpu"]))[0]
        elif not isinstance(device, require_jax().Device):
            raise TypeError(
                f'device must be "gpu", "cpu" or one of jax.devices(), but it is {device!r}.'
            )
        return cls(device.platform, device.id, single)

    @property
    def dtype(self) -> Any:
        """That of the products and of the terms of a sum. Totals are kept in double precision."""
        return np.float32 if self.single else np.float64

    @property
    def round_off(self) -> float:
        """The share of an energy's size that single precision may lose, or 0."""
        return 1e-6 if self.single else 0.0

    @property
    def block(self) -> int:
        """How many pairs are taken at once: enough to fill a card, or few enough for a cache."""
        if self.platform == "cpu":
            return 2**18
        # Of the whole memory and not of what is free, so that the order of sums is fixed.
        total = (self._place.memory_stats() or {}).get("bytes_limit", 2**32)
        return min(2**27, 2 ** int(np.log2(total / (4 * 8 * _ARRAYS))))

    @property
    def _place(self) -> Any:
        return next(place for place in _devices(self.platform) if place.id == self.number)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """The settings that the sums need, for this thread and for so long only."""
        jax = require_jax()
        with (
            jax.enable_x64(True),
            jax.default_matmul_precision("highest"),  # A card's default has three digits.
            jax.default_device(self._place),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
            jax.transfer_guard("allow"),
            jax.debug_nans(False),  # A step that is too long may overflow, and is then refused.
            jax.debug_infs(False),
        ):
            yield

    def sent(self, arrays: Any) -> Any:
        """Copies of NumPy arrays on the device."""
        with self.scope():
            return require_jax().device_put(arrays)

    def require_room(self, numbers: float, what: str, remedy: str) -> None:
        """Refuse at once if so many more numbers do not fit beside a block."""
        size = 8.0 * (numbers + _ARRAYS * min(self.block, numbers**2))
        if size > 1e8 and size > (free := self.free_memory()):
            raise TooLarge(
                f"{what} needs about {checks.in_bytes(size)} on the {self.platform.upper()}, but "
                f"{checks.in_bytes(free)} is free there. {remedy}"
            )

    def free_memory(self) -> float:
        """In bytes."""
        stats = self._place.memory_stats()
        return stats["bytes_limit"] - stats["bytes_in_use"] if stats else free_memory()


def require_jax(what: str = "device=") -> Any:
    """JAX, or an error with the command that installs it."""
    try:
        import jax
    except ImportError as error:
        found = f"it cannot be imported ({error})"
    else:
        if hasattr(jax, "enable_x64"):
            return jax
        found = f"this is {jax.__version__}"
    raise ImportError(
        f'{what} needs JAX 0.8 or later, but {found}. Run pip install --upgrade "jax>=0.8", '
        f"or {_FOR_A_GPU} for an NVIDIA card."
    )


def _devices(platform: str) -> list[Any]:
    jax = require_jax()
    try:
        return list(jax.local_devices(backend=platform))
    except RuntimeError as error:
        raise ValueError(
            f"device is {platform!r}, but JAX finds none. For an NVIDIA card, run {_FOR_A_GPU}. "
            "Leave device out to run on the processor's cores."
        ) from error
