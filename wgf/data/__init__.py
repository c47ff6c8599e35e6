"""What a network learns: a teacher on random inputs, or a fixed sample."""

from wgf.data.samples import Samples
from wgf.data.teachers import SingleIndex, Teacher

__all__ = ["Samples", "SingleIndex", "Teacher"]
