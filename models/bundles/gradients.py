"""What a manifest records of how good a surrogate's derivatives are."""

from data_gen.settings import Settings


class Agreement(Settings):
    """Between the surrogate's derivative and the solver's, over all of the samples together."""

    relative_error: float
    cosine: float


class GradientQuality(Settings):
    """A measurement on a few samples, and no bound."""

    samples: int
    """A rollout is measured over its first step."""
    directional: Agreement
    """The change in the outputs on the way from one sample to another; the worst output."""
    gradient: dict[str, Agreement]
    """For each input, the whole gradient, with the directions in which the data never varies."""
