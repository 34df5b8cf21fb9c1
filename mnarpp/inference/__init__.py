"""Parameter estimation: EM, MCMC and the Laplace approximation."""
