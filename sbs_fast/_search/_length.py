"""Length limits in proportion to a source."""

from fractions import Fraction
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from .._base import _checks
from .._base._arrays import Ints, as_numpy


@overload
def length_limit(source_lengths: int, ratio: float = 1.2, extra: int = 0) -> int: ...
@overload
def length_limit(source_lengths: ArrayLike, ratio: float = 1.2, extra: int = 0) -> Ints: ...
def length_limit(source_lengths: Any, ratio: float = 1.2, extra: int = 0) -> int | Ints:
    """Return floor(`ratio` * length) + `extra` for one length or an array, as a `max_length`.

    It is exact for the ratio as written in decimal: 1.15 * 100 gives 115, not 114.
    """
    _checks.real("ratio", ratio, 0, _checks.MAX_LENGTH, "from 0 to 1e9")
    extra = _checks.integer("extra", extra, 0, _checks.MAX_LENGTH)
    exact = Fraction(str(as_numpy("ratio", ratio)[()]))
    lengths = as_numpy("source_lengths", source_lengths)
    checked = _checks.integers("source_lengths", lengths.ravel(), 0, _checks.MAX_LENGTH)
    limits = [length * exact.numerator // exact.denominator + extra for length in checked]
    return np.array(limits, np.int64).reshape(lengths.shape) if lengths.ndim else limits[0]
