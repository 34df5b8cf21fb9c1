"""The PyMC model. Only this package imports PyMC and PyTensor."""
