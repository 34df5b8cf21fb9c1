"""A scikit-learn estimator over :func:`fit`, for pipelines and cross-validation."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from mnarpp.data.kinds import Kinds
from mnarpp.data.table import convert_to_frame, prepare_new_rows
from mnarpp.inference.em.fitting import fit
from mnarpp.spec.mechanism import Mechanism
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.priors import Priors
from mnarpp.spec.structure import Structure

try:
    from sklearn.base import BaseEstimator, DensityMixin
    from sklearn.utils import Tags, check_array, check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "MixtureEstimator needs scikit-learn. Install mnarpp with its 'sklearn' extra, or run "
        "`pip install scikit-learn`.",
        name="sklearn",
    ) from error


class MixtureEstimator(DensityMixin, BaseEstimator):
    """A mixture for tables with informative missingness, with scikit-learn's interface.

    ``X`` is a numeric array with NaN for missing values, or a pandas, Polars or Arrow table, whose
    columns keep their types.

    Parameters
    ----------
    n_clusters, mechanism, link, covariance, kinds, ignorable, covariates, priors, structure
        As in :class:`Mixture`.
    method, n_starts
        As in :func:`fit`.
    random_state
        An int is the ``seed`` of :func:`fit`. A RandomState, or NumPy's global one, draws it.

    Attributes
    ----------
    result_
        The :class:`Fit`, with its parameters, criteria, summary and imputations.
    labels_
        Each fitted row's most probable cluster.

    Examples
    --------
    >>> import mnarpp as mp
    >>> table = mp.simulate(mp.Mixture(2), n_rows=300, seed=1).table
    >>> MixtureEstimator(2, random_state=0).fit(table).predict_proba(table).shape
    (300, 2)
    """

    def __init__(
        self,
        n_clusters: int = 2,
        mechanism: str | Mechanism = Mixture.mechanism,
        *,
        link: str = Mixture.link,
        covariance: str = Mixture.covariance,
        kinds: Kinds = None,
        ignorable: Sequence[Hashable] = (),
        covariates: Sequence[Hashable] = (),
        priors: Priors | None = None,
        structure: str | Structure = Mixture.structure,
        method: str = "map",
        n_starts: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.mechanism = mechanism
        self.link = link
        self.covariance = covariance
        self.kinds = kinds
        self.ignorable = ignorable
        self.covariates = covariates
        self.priors = priors
        self.structure = structure
        self.method = method
        self.n_starts = n_starts
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture. ``y`` is ignored.

        Integer weights are frequencies. Any others are survey weights, which are rescaled.
        """
        spec = Mixture(
            self.n_clusters,
            self.mechanism,
            link=self.link,
            covariance=self.covariance,
            kinds=self.kinds,
            ignorable=self.ignorable,
            covariates=self.covariates,
            priors=Priors() if self.priors is None else self.priors,
            structure=self.structure,
        )
        seed = self.random_state
        if seed is None or isinstance(seed, np.random.RandomState):
            seed = int(check_random_state(seed).randint(2**31 - 1))
        table, weights = self._validate_table(X, reset=True), {}
        if sample_weight is not None:
            numbers = check_array(
                _fill_masked_entries(sample_weight), ensure_2d=False, input_name="sample_weight"
            )
            weights["survey_weight" if (numbers % 1).any() else "sample_weight"] = numbers
        self.result_ = fit(
            spec,
            table,
            method=self.method,
            n_starts=self.n_starts,
            seed=seed,
            progress=False,
            **weights,
        )
        self.labels_ = self.result_.labels.to_numpy(copy=True)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit the mixture, and return each row's most probable cluster."""
        return self.fit(X, y, sample_weight).labels_

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the (row, cluster) membership probabilities."""
        rows = self._validate_table(X)
        return self.result_.predict_proba(rows).to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's most probable cluster."""
        return self.predict_proba(X).argmax(axis=1)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return the log-likelihood of each row's observed values and missingness mask."""
        rows = self._validate_table(X)
        return self.result_.parameter_draws.compute_log_likelihood(
            prepare_new_rows(rows, self.result_.table)
        )[0]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-likelihood of the rows. Higher is better."""
        return float(np.average(self.score_samples(X), weights=_fill_masked_entries(sample_weight)))

    def _validate_table(self, X: Any, reset: bool = False) -> pd.DataFrame | np.ndarray:
        if not reset:
            check_is_fitted(self)
        if hasattr(X, "columns"):
            return validate_data(self, convert_to_frame(X), reset=reset, skip_check_array=True)
        return validate_data(
            self,
            _fill_masked_entries(X),
            reset=reset,
            ensure_all_finite="allow-nan",
            ensure_min_samples=2 if reset else 1,
        )


def _fill_masked_entries(array: Any) -> Any:
    """Replace masked entries by NaN, because scikit-learn's validation drops the mask."""
    return pd.DataFrame(array).to_numpy().reshape(array.shape) if np.ma.isMA(array) else array
