"""What ``impute`` returns: the mixture's imputations, with main effects and within the support."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.results.associations.correction import Correction
from mnarpp.results.column_support import ColumnSupport
from mnarpp.results.decoding import untransform_column
from mnarpp.results.imputation import (
    compute_column_expectations,
    sample_encoded_completions,
    select_imputations,
)
from mnarpp.results.parameter_draws import ParameterDraws


@dataclass(frozen=True)
class Imputer:
    """Fills the NaN cells of any table with the fitted table's schema.

    Results are (row, column) arrays of values in the table's units or of level indices, with NaN
    in the observed cells.
    """

    #: One set of parameters, around which the columns are regressed on each other.
    point: ParameterDraws
    fitted: EncodedTable
    supports: dict[int, ColumnSupport]
    #: If only some columns are needed, their indices. The others are not regressed.
    columns: Collection[int] | None = None

    def compute_expected_values(self, draws: ParameterDraws, table: EncodedTable) -> np.ndarray:
        expectations = compute_column_expectations(draws, table)
        Correction(self.point, self.fitted, table, self.columns).correct_expectations(expectations)
        return self._project_values(select_imputations(table, expectations), False)

    def sample_completions(
        self, draws: ParameterDraws, table: EncodedTable, n: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        missing, columns = table.missing.T, table.schema.columns
        cells = np.array(
            [own.T[missing] for own in sample_encoded_completions(draws, table, n, rng)]
        )
        by_column = np.split(cells, np.cumsum(missing.sum(axis=1))[:-1], axis=1)
        Correction(self.point, self.fitted, table, self.columns).correct_draws(by_column, rng)
        for index in range(n):
            imputed = np.full(table.values.shape, np.nan, order="F")
            for j, own in enumerate(by_column):
                imputed[missing[j], j] = untransform_column(columns[j], own[index], rng)
            yield self._project_values(imputed, True)

    def _project_values(self, imputed: np.ndarray, is_sampled: bool) -> np.ndarray:
        for j, support in self.supports.items():
            imputed[:, j] = support.project_values(imputed[:, j], is_sampled)
        return imputed
