"""Analyses of a result: predictive checks, local dependence, outcomes and sensitivity."""
