# Each target sets up what it needs in .venv, with the versions in constraints.txt.
ifeq ($(OS),Windows_NT)
PYTHON ?= py
SCRIPTS := Scripts
else
PYTHON ?= python3
SCRIPTS := bin
endif
BIN := .venv/$(SCRIPTS)
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

# The newest Python for which every library has wheels: a version for uv to find or fetch, or a program's path.
NEWEST ?= 3.14

.PHONY: demo test compat bench constraints

demo: .venv/base.done
	$(BIN)/transsmap demo

test: .venv/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses=auto -rs

# $(call tour,NAME,PYTHON,OPTIONS): install into build/NAME, and use every library once.
define tour
	$(BIN)/uv venv --quiet --clear --python $(2) build/$(1)
	$(BIN)/uv pip install --quiet --python build/$(1) $(3) --editable ".[all]"
	$(BIN)/uv pip install --quiet --python build/$(1) pytest tomli-w
	OPENBLAS_NUM_THREADS=1 build/$(1)/$(SCRIPTS)/python -m pytest --quiet .ci/tour.py
endef

compat: .venv/dev.done
	$(call tour,lowest,$(BIN)/python,--resolution lowest-direct)
	$(call tour,newest,$(NEWEST),--constraint constraints.txt)

bench: .venv/bench.done
	$(BIN)/python benchmarks/speed.py
	-$(BIN)/python benchmarks/published.py

# Pin the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear build/pins
	build/pins/$(SCRIPTS)/pip install --quiet ".[bench]"
	build/pins/$(SCRIPTS)/pip list --format=freeze --exclude transsmap --exclude pip --exclude setuptools > constraints.txt

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/base.done: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) .
	touch $@

.venv/%.done: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) ".[$*]"
	touch $@
