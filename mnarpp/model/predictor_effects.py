"""The coefficients of the predictors of missingness, and their conversion between units."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mnarpp.data.schema import deduplicate_labels
from mnarpp.model.component import ModelContext
from mnarpp.model.declarations import ParameterBlock, Variable
from mnarpp.model.priors import Normal
from mnarpp.model.support import check_shared
from mnarpp.quantities import Quantity, Role

EFFECTS = "predictor_effects"
EDGE_COORDS = ("predicted_column", "predictor_column", "uses_value")


class PredictorEffects:
    """Declares one coefficient for each term, shared by the clusters.

    As a parameter, the coefficient of a numeric predictor multiplies its standardized value. As a
    variable it multiplies the value itself, taken as 0 where missing, so that the predictor's
    centre moves into the column's intercept and the predictor's indicator.
    """

    def __init__(self, context: ModelContext) -> None:
        schema, n_terms = context.schema, context.predicted[-1].terms.stop
        self.scales, centres = np.ones(n_terms), np.zeros(n_terms)
        #: For each term: its column's name, its predictor, and its label.
        self.terms = []
        # The term whose centre moves into each indicator, and each term's incomplete column.
        self.value_terms, self.indicator_centres = np.arange(n_terms), np.zeros(n_terms)
        self.intercept_centres = np.zeros((n_terms, len(schema.incomplete)))
        for column in context.predicted:
            name = schema.columns[column.column_index].name
            for predictor, start in column.iterate_predictors():
                self.terms += [(name, predictor, text) for text in predictor.format_term_labels()]
                if not predictor.is_numeric:
                    continue
                self.scales[start], centres[start] = predictor.column.scale, predictor.column.centre
                target = np.searchsorted(schema.incomplete, column.column_index)
                self.intercept_centres[start, target] = centres[start]
                if predictor.column.incomplete:
                    self.value_terms[start + 1], self.indicator_centres[start + 1] = (
                        start,
                        centres[start],
                    )
        prior = Normal((n_terms,), 0.0, context.link.width * context.spec.priors.predictor_sd)
        self.block = ParameterBlock(
            "standardized_effects", prior, EFFECTS, ("predictor",), 0.0, -1e3, 1e3
        )
        self.variable = Variable(EFFECTS, ("predictor",), check_shared)
        self.labels = deduplicate_labels([f"{name} ~ {text}" for name, _, text in self.terms])
        self.n_clusters = context.spec.n_clusters

    def standardize_variables(self, variable: Any) -> tuple[Any, Any]:
        """Return the effects and the intercept shifts of the (..., cluster, term) variable."""
        shared = variable[..., 0, :]
        return self._centre_indicators(shared) * self.scales, (shared @ self.intercept_centres)[
            ..., None, :
        ]

    def unstandardize_parameters(self, effects: Any) -> tuple[Any, Any]:
        """Return the variable, and what the intercepts lose."""
        shared = effects / self.scales
        shared = shared + shared[..., self.value_terms] * self.indicator_centres
        variable = shared[..., None, :] * np.ones((self.n_clusters, 1))
        return variable, (shared @ self.intercept_centres)[..., None, :]

    def _centre_indicators(self, variable: Any) -> Any:
        return variable - variable[..., self.value_terms] * self.indicator_centres

    def iterate_quantities(self, variable: np.ndarray) -> Iterator[tuple[Quantity, np.ndarray]]:
        """An indicator's effect is relative to the mean of its column's observed values."""
        effects = self._centre_indicators(variable)
        for index, (name, _, text) in enumerate(self.terms):
            yield (
                Quantity(Role.PREDICTOR_EFFECT, "predictor effect", name, text),
                effects[..., index],
            )

    def create_edge_coords(self) -> dict[str, tuple[str, list[Any]]]:
        """Return coordinates that give each term's edge, so that ``params`` imply a structure."""
        edges = [(str(name), str(p.column.name), int(p.uses_value)) for name, p, _ in self.terms]
        by_field = zip(EDGE_COORDS, zip(*edges, strict=True), strict=True)
        return {name: ("predictor", list(values)) for name, values in by_field}

    def transfer_effects(self, source: PredictorEffects | None, effects: Any) -> np.ndarray:
        """Return the effects of another structure for the shared terms, and 0 for the rest."""
        known = dict(zip(source.labels, effects, strict=True)) if source else {}
        return np.array([known.get(label, 0.0) for label in self.labels])
