"""Delta-adjusted multiple imputation, and the tipping point of a trial's conclusion."""
