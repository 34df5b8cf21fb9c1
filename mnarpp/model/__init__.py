"""The statistical model: its components, parameter space, likelihood and log posterior."""
