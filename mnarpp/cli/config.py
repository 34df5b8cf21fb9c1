"""The settings of an analysis, and their validation."""

import re
from dataclasses import dataclass, field, fields
from typing import Any

from mnarpp.exceptions import InputError
from mnarpp.limits import MAX_CHAINS, MAX_CLUSTERS, MAX_DRAWS, MAX_STARTS
from mnarpp.messages import Option
from mnarpp.spec.structure import STRUCTURES, Structure
from mnarpp.validation import validate_choice, validate_fraction, validate_integer

type MissingCode = str | int | float

#: The keys that apply only to a search, only to sampling, and only to a semiparametric fit.
_SEARCH_KEYS = (
    "mechanisms",
    "covariances",
    "link",
    "criterion",
    "ignorable",
    "covariates",
    "priors",
    "structure",
    "safeguards",
    "drop_candidates",
    "strata",
    "psu",
    "lrt",
    "stability",
    "delta",
)
POSTERIOR_KEYS = ("draws", "tune", "chains", "target_accept")
_SEMIPARAMETRIC_KEYS = ("bootstrap",)
_INTEGER_RANGES = {
    "seed": (0, 2**63 - 1),
    "starts": (1, MAX_STARTS),
    "draws": (8, MAX_DRAWS),
    "tune": (10, MAX_DRAWS),
    "chains": (1, MAX_CHAINS),
    "bootstrap": (0, MAX_DRAWS),
    "lrt": (1, MAX_DRAWS),
    "stability": (1, MAX_DRAWS),
}


@dataclass(frozen=True, kw_only=True)
class AnalysisConfig:
    """One analysis. The fields are the keys of a TOML file; None selects the library's default."""

    title: str | None = None
    file: str | None = None
    example: str | None = None

    na: list[MissingCode] = field(default_factory=list)
    na_by_column: dict[str, list[MissingCode]] = field(default_factory=dict)
    id: str | None = None
    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    skip_rows: int | None = None
    letter_case: str | None = None
    value_labels: bool | None = None

    columns: list[str] = field(default_factory=list)
    drop: list[str] = field(default_factory=list)
    kinds: dict[str, str] = field(default_factory=dict)
    ignorable: list[str] = field(default_factory=list)
    covariates: list[str] = field(default_factory=list)
    outcomes: list[str] = field(default_factory=list)
    weight: str | None = None
    survey_weight: str | None = None
    strata: str | None = None
    psu: str | None = None

    clusters: int | str | list[int] | None = None
    mechanisms: list[str] = field(default_factory=list)
    covariances: list[str] = field(default_factory=list)
    link: str | None = None
    criterion: str | None = None
    structure: str | dict[str, Any] | None = None
    safeguards: bool | None = None
    drop_candidates: bool | None = None
    priors: dict[str, float | dict[str, tuple[float, float]]] = field(default_factory=dict)
    starts: int | None = None
    seed: int | None = None

    posterior: bool | None = None
    draws: int | None = None
    tune: int | None = None
    chains: int | None = None
    target_accept: float | None = None
    semiparametric: bool = False
    bootstrap: int | None = None

    lrt: int | None = None
    stability: int | None = None
    regress: list[str] = field(default_factory=list)
    events: dict[str, str] = field(default_factory=dict)
    adjust: list[str] = field(default_factory=list)
    delta: str | None = None
    deltas: list[float] = field(default_factory=list)
    arm: str | None = None

    def __post_init__(self) -> None:
        """Reject settings that would otherwise fail after the search, or be ignored."""
        for key, value in self.get_settings(*_INTEGER_RANGES).items():
            validate_integer(key, value, *_INTEGER_RANGES[key])
        if self.target_accept is not None:
            validate_fraction("target_accept", self.target_accept)
        if self.clusters is not None:
            parse_cluster_counts(self.clusters)
        structure = parse_structure(self.structure)
        if self.safeguards is False and self.structure and structure != "basic":
            raise InputError(
                t"{Option('safeguards', False)} means {Option('structure', 'basic')}, so it cannot "
                t"be combined with another structure.",
                "invalid_structure",
            )
        if (self.file is None) == (self.example is None):
            raise InputError(
                'An analysis needs one table: set file = "table.csv", or example.',
                "invalid_table_source",
            )
        if self.weight is not None and self.survey_weight is not None:
            raise InputError(
                t"Give {Option('weight')} or {Option('survey_weight')}, not both.",
                "conflicting_weights",
            )
        if self.posterior and not self.has_posterior:
            raise InputError(
                t"The semiparametric fit has no posterior. Add {Option('posterior', False)}.",
                "no_posterior",
            )
        if self.semiparametric and (keys := self.get_settings(*_SEARCH_KEYS, *POSTERIOR_KEYS)):
            raise InputError(
                t"Remove {keys:list}, which a semiparametric fit does not take.",
                "inapplicable_option",
            )
        if not self.semiparametric and (keys := self.get_settings(*_SEMIPARAMETRIC_KEYS)):
            raise InputError(
                t"Remove {keys:list}, which only a semiparametric fit takes.", "inapplicable_option"
            )
        self._validate_further_analyses()

    def _validate_further_analyses(self) -> None:
        for key, required in [("delta", "deltas"), ("deltas", "delta"), ("arm", "delta")]:
            if self.get_settings(key) and not self.get_settings(required):
                raise InputError(t"{Option(key)} needs {Option(required)}.", "inapplicable_option")
        if self.adjust and not self.regressed_columns:
            raise InputError(
                t"{Option('adjust')} needs {Option('regress')}.", "inapplicable_option"
            )
        conflicts = {
            "lrt": ("survey_weight", "strata", "psu"),
            "delta": ("weight", "strata", "psu"),
        }
        for key, others in conflicts.items():
            for other in self.get_settings(*others) if self.get_settings(key) else ():
                raise InputError(
                    t"{Option(key)} is not valid with {Option(other)}.", "inapplicable_option"
                )

    @property
    def design_columns(self) -> dict[str, str]:
        """The columns of weights, strata and sampling units, by key."""
        return self.get_settings("weight", "survey_weight", "strata", "psu")

    @property
    def regressed_columns(self) -> list[str]:
        return list(dict.fromkeys([*self.regress, *self.events]))

    @property
    def has_posterior(self) -> bool:
        """Whether the best model's posterior is sampled."""
        return self.posterior is not False and not self.semiparametric

    def get_settings(self, *keys: str, **renamed_keys: str) -> dict[str, Any]:
        """Return those of ``keys`` that are set, with their values.

        ``keyword="key"`` returns the value of ``key`` under the name ``keyword``.
        """
        key_by_keyword = dict(zip(keys, keys, strict=True)) | renamed_keys
        values = {keyword: getattr(self, key) for keyword, key in key_by_keyword.items()}
        return {keyword: v for keyword, v in values.items() if v not in (None, [], {})}


def split_on_commas(items: list[str]) -> list[str]:
    """Convert ``["a,b", "c"]`` to ``["a", "b", "c"]``."""
    return [part.strip() for item in items for part in item.split(",")]


def parse_cluster_counts(clusters: int | str | list[int]) -> list[int]:
    """Return the sorted, distinct numbers in ``3``, ``"2-5"``, ``"2,4"`` or a list."""
    counts: set[int] = set()
    for part in map(str, clusters) if isinstance(clusters, list) else str(clusters).split(","):
        match = re.fullmatch(r"\s*(\d{1,18})(?:\s*(?:-|–|:|\.\.)\s*(\d{1,18}))?\s*", part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise InputError(
                t"{Option('n_clusters')} must be a number such as 3 or a range such as 2-5, "
                t"not {clusters!r}.",
                "invalid_cluster_range",
            )
        bounds = (int(match[1]), int(match[2] or match[1]))
        first, last = (validate_integer("n_clusters", k, maximum=MAX_CLUSTERS) for k in bounds)
        counts.update(range(first, last + 1))
    return sorted(counts)


def parse_structure(structure: str | dict[str, Any] | None) -> str | Structure:
    """Return a structure's name, or the Structure whose fields a TOML table gives."""
    if structure is None:
        return "auto"
    if isinstance(structure, str):
        validate_choice("structure", structure, STRUCTURES)
        return structure
    for key, value in structure.items():
        validate_choice("key of structure", key, [field.name for field in fields(Structure)])
        if key == "indicator_only" or (key == "missing_predictors" and value != "auto"):
            _validate_predictor_table(f"structure.{key}", value)
    return Structure(**structure)


def _validate_predictor_table(key: str, predictors: Any) -> None:
    if not isinstance(predictors, dict):
        raise InputError(
            t"{key} must be a table of lists of columns, as in {{chol = ['trig', 'age']}}, "
            t"not {predictors!r}.",
            "invalid_structure",
        )
    for column, names in predictors.items():
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            # TOML parses an unquoted dotted key as a nested table.
            hint = " Quote a column name that contains a dot." if isinstance(names, dict) else ""
            raise InputError(
                t"{key}.{column} must be a list of column names, not {names!r}.{hint}",
                "invalid_structure",
            )
