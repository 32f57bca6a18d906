"""What a class's results are, for type checkers: one input's by default, or a batch's."""

from typing import TYPE_CHECKING

from .._base._arrays import Floats
from ._batches import HypothesisBatch, SampleBatch
from ._single import Hypotheses, Samples

if TYPE_CHECKING:
    from typing_extensions import TypeVar  # typing's has defaults from Python 3.13 on

    Sampled = TypeVar("Sampled", Samples, SampleBatch, default=Samples)
    Found = TypeVar("Found", Hypotheses, HypothesisBatch, default=Hypotheses)
    Mass = TypeVar("Mass", float, Floats, default=float)
else:
    from typing import TypeVar

    Sampled, Found, Mass = map(TypeVar, ["Sampled", "Found", "Mass"])
