"""The validated options of a call to ``sample``."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mnarpp.limits import validate_result_size
from mnarpp.model.space import ParameterSpace

#: The default number of tuning steps where the posterior is far from normal.
LONG_TUNE = 300


@dataclass(frozen=True, kw_only=True)
class SamplerOptions:
    """As ``sample`` documents them. None leaves an option to the driver."""

    draws: int | None
    tune: int | None
    chains: int
    cores: int
    executor: Any
    target_accept: float | None
    n_starts: int | None
    seed: int
    progress: bool

    def resolve_draw_count(self, has_slopes_or_nodes: bool) -> int:
        return self.draws or (2000 if has_slopes_or_nodes else 1000)

    def validate_posterior_size(self, space: ParameterSpace, n_nodes: int) -> None:
        draws = self.resolve_draw_count(n_nodes > 0 or space.has_free_slopes)
        draw_size = sum(int(np.prod(space.get_shape(name))) for name in space.variables)
        n_steps = draws + (self.tune or LONG_TUNE)
        n_numbers = self.chains * max(draws * draw_size, n_steps * (space.size + n_nodes))
        validate_result_size(
            "The posterior", n_numbers, "Use fewer draws, chains, clusters or nodes."
        )
