"""Point estimates by the EM algorithm."""
