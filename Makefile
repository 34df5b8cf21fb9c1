# Every target first synchronizes .venv with uv.lock and .python-version.
.PHONY: test test-long test-bounds test-lowest demo lint notebooks bench setup

BIN := .venv/bin
UV := sh scripts/uv.sh
# --inexact keeps packages that were added to .venv manually, such as JupyterLab.
SYNC := $(UV) sync --frozen --inexact --compile-bytecode

test: setup
	$(BIN)/pytest -n 2 -m "not long"

# The few tests that sample long chains or compile large PyMC graphs.
test-long: setup
	$(BIN)/pytest -n 2 -m long

# The kernel's tests, with an IndexError for every out-of-bounds access in compiled code.
test-bounds: setup
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -n 2 tests/kernel tests/model

# The smoke test, with the lowest version of each direct dependency that pyproject.toml allows.
test-lowest:
	$(UV) venv --clear .venv-lowest
	$(UV) pip install --python .venv-lowest --resolution lowest-direct --only-binary :all: \
		--requirements pyproject.toml "openpyxl>=3.1.5"
	$(UV) pip install --python .venv-lowest --no-deps .
	.venv-lowest/bin/python scripts/smoke_test.py

demo: setup
	$(BIN)/mnarpp analyze models/pbc.toml --out demo-output --force

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy mnarpp
	$(BIN)/lint-imports

# The last one needs notebooks/nhanes_adults.csv, and says how to make it.
notebooks: setup
	$(BIN)/jupyter execute --inplace notebooks/*.ipynb

bench:
	@$(SYNC) --group bench
	$(BIN)/python -m benchmarks

setup:
	@$(SYNC)
