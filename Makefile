PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --constraint constraints.txt --editable
BENCHMARKS := suite accuracy adversaries training_speed sampler_speed federated_accuracy \
	federated_speed network privacy annotation_speed robustness prediction_speed distillation \
	labelling labelling_speed scale

.PHONY: demo test bench

demo: .venv/.runtime
	$(BIN)/textkiln train examples/tickets/train.csv --out build/demo-model
	$(BIN)/textkiln evaluate build/demo-model examples/tickets/test.csv
	$(BIN)/textkiln predict build/demo-model examples/tickets/new.txt

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# QUICK=--quick runs a small version of each.
bench: .venv-bench/.peers
	set -e; for script in $(BENCHMARKS); do .venv-bench/bin/python benchmarks/$$script.py $(QUICK); done

.venv/.runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) .
	touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/python $(INSTALL) '.[dev]'
	touch $@

# The peers hold some libraries back, so they get an environment of their own.
.venv-bench/.peers: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet $$(grep '^torch==' constraints.txt) \
		pfl==0.6.0 setfit==1.2.0 fasttext==0.9.3 'model2vec[train]==0.13.0' skeletoken==0.6.1 \
		--editable '.[dev]'
	touch $@
