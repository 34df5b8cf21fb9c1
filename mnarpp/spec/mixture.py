"""The specification of a mixture model."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from mnarpp.data.kinds import Kinds, validate_kinds
from mnarpp.exceptions import InputError
from mnarpp.limits import MAX_CLUSTERS
from mnarpp.messages import Option
from mnarpp.spec.mechanism import Mechanism, resolve_mechanism
from mnarpp.spec.prior_compatibility import validate_column_priors
from mnarpp.spec.priors import Priors
from mnarpp.spec.structure import Structure, resolve_structure
from mnarpp.validation import convert_to_tuple, validate_choice, validate_integer

LINKS = ("probit", "logit")
#: Each is a module in ``mnarpp.model.covariance``.
COVARIANCES = ("full", "tied", "diag", "spherical", "tied_diag", "proportional")


@dataclass(frozen=True)
class Mixture:
    """A mixture model with a missingness mechanism. It is immutable and contains no data.

    Parameters
    ----------
    n_clusters
        The number of clusters.
    mechanism
        A preset's name or a :class:`Mechanism`. By default each column has its own missing
        rate, and each cluster shifts them all up or down.
    link
        ``"probit"`` or ``"logit"``.
    covariance
        Of the continuous columns: ``"full"``, ``"tied"`` (one matrix for all clusters),
        ``"proportional"`` (one matrix, scaled for each cluster), ``"diag"``, ``"tied_diag"`` (one
        variance per column), or ``"spherical"`` (one variance per cluster, in the table's units).
    kinds
        A kind for all columns, or a mapping for some: ``"continuous"``, ``"lognormal"``,
        ``"categorical"``, ``"ordinal"``, ``"binned"``, ``"poisson"``, ``"negative_binomial"``, or
        ``"count"``, which is Poisson unless the fit finds it overdispersed; ``"censored_normal"``,
        ``"censored_lognormal"``, or ``"censored"`` for whichever fits better. Other kinds are
        inferred.
    ignorable
        Columns whose missingness is independent of the cluster.
    covariates
        Columns that predict the cluster instead of being clustered on.
    priors
        See :class:`Priors`.
    structure
        ``"auto"`` screens outlying cells, and lets the data choose predictors of missingness,
        transforms, heavy tails and direct effects. ``"basic"`` has none of these, and a
        :class:`Structure` names them. The choice is the result's ``structure``.

    Examples
    --------
    >>> Mixture(3, mechanism="MNARz").describe()
    '3 clusters, MNARz, full covariance'
    """

    n_clusters: int
    mechanism: str | Mechanism = "MNARz+j"
    _: KW_ONLY
    link: str = "probit"
    covariance: str = "full"
    kinds: Kinds = field(default=None, hash=False)
    ignorable: Sequence[Hashable] = ()
    covariates: Sequence[Hashable] = ()
    priors: Priors = field(default_factory=Priors)
    structure: str | Structure = "auto"

    def __post_init__(self) -> None:
        resolve_mechanism(self.mechanism)
        resolve_structure(self.structure)
        validate_choice("link", self.link, LINKS)
        validate_choice("covariance", self.covariance, COVARIANCES)
        validate_kinds(self.kinds)
        if not isinstance(self.priors, Priors):
            raise InputError(
                t"{Option('priors')} must be an mp.Priors, not {self.priors!r}.", "invalid_priors"
            )
        for name, value in {
            "n_clusters": validate_integer("n_clusters", self.n_clusters, maximum=MAX_CLUSTERS),
            "kinds": dict(self.kinds) if isinstance(self.kinds, Mapping) else self.kinds,
            "ignorable": convert_to_tuple(self.ignorable),
            "covariates": convert_to_tuple(self.covariates),
        }.items():
            object.__setattr__(self, name, value)

    @property
    def resolved_mechanism(self) -> Mechanism:
        """The mechanism as a Mechanism, with a preset's name resolved."""
        return resolve_mechanism(self.mechanism)

    @property
    def resolved_structure(self) -> Structure:
        """The structure as a Structure, with ``"auto"`` or ``"basic"`` resolved."""
        return resolve_structure(self.structure)

    @property
    def named_columns(self) -> set[Hashable]:
        """The columns that ``ignorable``, the mechanism, the priors or the structure refers to."""
        mechanism, structure = self.resolved_mechanism, self.resolved_structure
        groups = [
            *(self.ignorable, mechanism.fixed_slopes, mechanism.self_masked),
            *(structure.transforms, structure.outliers, structure.collinear, structure.borrowing),
            *(self.priors.means, self.priors.slopes, self.priors.missing_rates),
            *structure.direct_pairs,
            *(edge[:2] for edge in structure.mask_edges),
        ]
        return {name for names in groups if names and names != "auto" for name in names}

    def describe(self, covariance: bool = True) -> str:
        """Return a one-line description of the model."""
        clusters = f"{self.n_clusters} cluster{'s' * (self.n_clusters != 1)}"
        link = "" if self.link == LINKS[0] else f" ({self.link})"
        shape = f", {self.covariance} covariance" if covariance else ""
        return f"{clusters}, {self.resolved_mechanism.name}{link}{shape}"


def validate_cluster_counts(n_clusters: Any) -> list[int]:
    """Return the distinct candidate numbers of clusters, in increasing order."""
    is_collection = isinstance(n_clusters, Iterable) and not isinstance(n_clusters, str | bytes)
    values = n_clusters if is_collection and getattr(n_clusters, "ndim", 1) > 0 else [n_clusters]
    candidates = sorted({validate_integer("n_clusters", k, maximum=MAX_CLUSTERS) for k in values})
    if not candidates:
        raise InputError(
            t"{Option('n_clusters')} is empty. Pass one integer or several, as in range(1, 7).",
            "empty_cluster_counts",
        )
    return candidates


def validate_spec(spec: Any) -> None:
    """Reject anything but a Mixture, as when the arguments are swapped, and inapplicable priors."""
    if not isinstance(spec, Mixture):
        raise InputError(
            t"The first argument must be an mp.Mixture, not {type(spec).__name__}, "
            t"as in mp.fit(mp.Mixture(n_clusters=3), table).",
            "invalid_spec",
        )
    validate_column_priors(spec)
