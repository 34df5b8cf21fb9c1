"""Result classes, and the estimates, imputations and criteria derived from them."""
