"""The HTML report. The package is not named ``report``, which would shadow ``mp.report``."""
