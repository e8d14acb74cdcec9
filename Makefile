# Each target sets up .venv first. ARGS goes to pytest: make gpuperf ARGS=--gpuperf-update
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

# More workers than these would only wait for the one GPU.
WORKERS := -n auto --maxprocesses 8 --dist worksteal

# The tests start hundreds of Python processes, and without bytecode each would compile the plugin again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: gpuperf test nightly lint lock

gpuperf: $(READY)
	$(BIN)/pytest --gpuperf kernels $(ARGS)

test: $(READY)
	$(BIN)/pytest -rsfE $(WORKERS) $(ARGS)

nightly: $(READY)
	$(BIN)/pytest -rsfE -m nightly $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: $(READY)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra cu13 --no-annotate \
		--custom-compile-command "make lock" pyproject.toml requirements-dev.in -o requirements-dev.txt

$(READY): pyproject.toml requirements-dev.txt
	@command -v g++ >/dev/null || { echo "nvcc needs a host C++ compiler: apt install g++" >&2; exit 1; }
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "Python 3.11 or later is needed: make PYTHON=python3.11" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
