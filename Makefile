PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
QUESTION := Is it going to rain in Austin, and is flight AA123 on time?

.PHONY: demo test check test-model test-install bench

demo: .venv/.demo
	$(BIN)/ferrule run -t examples/travel.py "$(QUESTION)"

test: check
	$(BIN)/pytest -q -rs

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/check_imports.py src/ferrule

# These download models, and take some minutes.
test-model: .venv/.dev
	$(BIN)/pytest -q -rs -m model --timeout 1800

test-install: .venv/.dev
	$(BIN)/pytest -q -rs -m install --timeout 1800

bench: .venv/.dev
	$(BIN)/python -m benchmarks.overhead

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ferrule needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml requirements-dev.txt | $(BIN)/python
	@echo "Installing ferrule and its local engine into .venv"
	$(PIP) --constraint requirements-dev.txt --editable ".[local]"
	@touch $@

.venv/.dev: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(PIP) --requirement requirements-dev.txt --editable .
	@touch $@ .venv/.demo
