# Each target installs what it needs into .venv first.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-shared test-wheel lint

demo: .venv/.installed
	$(BIN)/oncofed demo

# In the order of their folders, the slow files of deploy/ start early and none runs alone at the end.
test: .venv/.installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

# The tests that need the real images and published tables in ../shared.
test-shared: .venv/.installed-dev
	$(BIN)/pytest -q -m shared

# Installs a wheel outside the checkout, and runs the tutorial's commands with it.
test-wheel: .venv/.installed-dev
	$(BIN)/python .ci/wheel.py

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/.installed
