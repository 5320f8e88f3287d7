# Each target sets up what it needs in .venv, with the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test bench constraints

demo: .venv/base.done
	$(BIN)/transsmap demo

test: .venv/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses=auto -rs

bench: .venv/bench.done
	$(BIN)/python benchmarks/speed.py

# Pin the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet ".[bench]"
	build/pins/bin/pip list --format=freeze --exclude transsmap --exclude pip --exclude setuptools > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base.done: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/%.done: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[$*]"
	touch $@
