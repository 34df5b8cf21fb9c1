"""Regressions that restore, in imputed values, the main effects that the mixture omits."""
