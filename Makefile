PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test

demo: .venv/.runtime
	$(BIN)/textkiln train examples/tickets/train.csv --out build/demo-model
	$(BIN)/textkiln evaluate build/demo-model examples/tickets/test.csv
	$(BIN)/textkiln predict build/demo-model examples/tickets/new.txt

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

.venv/.runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) .
	touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/python $(INSTALL) '.[dev]'
	touch $@
