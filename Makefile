PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --constraint constraints.txt --editable
# These tests compare digits that a GPU's bf16 would change. `make test-gpu` has its own.
PYTEST := CUDA_VISIBLE_DEVICES= $(BIN)/pytest --numprocesses 2 --dist worksteal
# These each keep to one core, so they run side by side.
SCORES := suite federated_text labelling adversaries settings beside_setfit students robustness \
	federated_images privacy retrieval
# These compare times, so each runs alone.
TIMINGS := distillation prediction_speed training_speed scale labelling_speed sampler_speed \
	federated_speed network annotation_speed gpu
JOBS ?= 2

.PHONY: demo test test-slow test-gpu docs bench

demo: .venv/.runtime
	$(BIN)/textkiln train examples/tickets/train.csv --out build/demo-model
	$(BIN)/textkiln evaluate build/demo-model examples/tickets/test.csv
	$(BIN)/textkiln predict build/demo-model examples/tickets/new.txt

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PYTEST) -m "not slow"

test-slow: .venv/.dev
	$(PYTEST) -m slow

test-gpu: .venv/.dev
	$(BIN)/pytest -m cuda

docs: .venv/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# QUICK=--quick runs a small version of each, and publishes nothing.
bench: .venv/.dev
	$(MAKE) --no-print-directory --jobs $(JOBS) $(SCORES:%=bench-%)
	$(MAKE) --no-print-directory --jobs 1 $(TIMINGS:%=bench-%)
	$(if $(QUICK),,$(BIN)/python benchmarks/publish.py)

bench-%: .venv/.dev
	$(BIN)/python benchmarks/$*.py $(QUICK)

.venv/.runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) .
	touch $@

.venv/.docs: .venv/.runtime
	$(BIN)/python $(INSTALL) '.[docs]'
	touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/python $(INSTALL) '.[dev]'
	touch $@
