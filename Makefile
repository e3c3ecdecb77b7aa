PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLER ?= $(BIN)/python -m pip install
INSTALL := $(INSTALLER) --quiet --constraint constraints.txt --editable
# These tests compare digits that a GPU's bf16 would change. `make test-gpu` has its own.
# Two processes fill two cores, and further threads would only wait for each other.
PYTEST := CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal
# These each keep to one core, so they run side by side. The later ones use the suite's models.
SCORES := suite labelling federated_text privacy adversaries retrieval settings beside_setfit \
	relations robustness students traffic production themes techniques beside_release
# These compare times, so each runs alone.
TIMINGS := distillation prediction_speed operation federated_speed annotation_speed scale gpu
# This one alone takes hours, so a full run leaves it out.
LONG := thorough
JOBS ?= 2
# Without these, a script that keeps to one core starts again with them, and imports all twice.
ONE_CORE := OMP_NUM_THREADS=1 RAYON_NUM_THREADS=1 LOKY_MAX_CPU_COUNT=1
SEVERAL = $(MAKE) --no-print-directory --jobs

.PHONY: demo test test-slow test-gpu docs bench

demo: $(VENV)/.runtime
	$(BIN)/textkiln train examples/tickets/train.csv --out build/demo-model
	$(BIN)/textkiln evaluate build/demo-model examples/tickets/test.csv
	$(BIN)/textkiln predict build/demo-model examples/tickets/new.txt

test: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow

test-gpu: $(VENV)/.dev
	$(BIN)/pytest -m cuda

docs: $(VENV)/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# QUICK=--quick runs a small version of each, and publishes nothing.
bench: $(VENV)/.dev
ifdef QUICK
	$(ONE_CORE) $(SEVERAL) $(JOBS) $(SCORES:%=bench-%) $(LONG:%=bench-%) $(TIMINGS:%=bench-%)
else
	$(SEVERAL) $(JOBS) $(SCORES:%=bench-%)
	$(SEVERAL) 1 $(TIMINGS:%=bench-%)
	$(BIN)/python benchmarks/publish.py
endif

bench-%: $(VENV)/.dev
	$(BIN)/python benchmarks/$*.py $(QUICK)

$(VENV)/.runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) .
	touch $@

$(VENV)/.docs: $(VENV)/.runtime
	$(INSTALL) '.[docs]'
	touch $@

$(VENV)/.dev: $(VENV)/.runtime
	$(INSTALL) '.[dev]'
	touch $@
