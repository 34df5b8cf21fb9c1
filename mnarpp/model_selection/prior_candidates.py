"""Adapting a search's candidates to the priors of single columns."""

from dataclasses import replace

from mnarpp.exceptions import InputError
from mnarpp.messages import Message, create_info
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.prior_compatibility import validate_column_priors


def adapt_candidates(specs: list[Mixture]) -> tuple[list[Mixture], list[Message]]:
    """Return the candidates in which every prior applies, and a note on the other mechanisms.

    A mechanism without slopes gets one in each column that has a prior on its slope.
    """
    kept, errors = [], {}
    for spec in specs:
        mechanism = spec.resolved_mechanism
        if spec.priors.slopes and not mechanism.has_slopes:
            spec = replace(spec, mechanism=replace(mechanism, self_masked=[*spec.priors.slopes]))
        try:
            validate_column_priors(spec)
        except InputError as error:
            errors[mechanism.name] = error
        else:
            kept.append(spec)
    if not errors:
        return kept, []
    if not kept:
        raise [*errors.values()][-1]
    mechanisms = [*errors]
    text = t"Not tried, because a column's prior cannot apply there: {mechanisms:list}."
    return kept, [create_info(text, "inapplicable_prior")]
