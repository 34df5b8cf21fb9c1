import os
import signal

# With one test worker per core, OpenBLAS threads would oversubscribe the CPU.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

# A run started in the background inherits an ignored SIGINT, which the Ctrl-C tests need.
signal.signal(signal.SIGINT, signal.default_int_handler)
