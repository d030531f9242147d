# Each target installs what it needs into .venv first.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-servers test-releases test-shared test-benchmarks test-gpu test-wheel lint docs

demo: .venv/.installed
	$(BIN)/oncofed demo

test: .venv/.installed-dev
	$(BIN)/pytest -q -n 2 --dist worksteal

# FLARE, Flower, Dask and the console in Chromium, on loopback, and pools of worker processes.
test-servers: .venv/.installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile -m servers

# Each release, from git history, beside the working tree.
test-releases: .venv/.installed-dev
	$(BIN)/pytest -q -m releases

# The tests that need the real images and published tables in ../shared.
test-shared: .venv/.installed-dev
	$(BIN)/pytest -q -m shared

# Every benchmark at a toy size, on some of those images.
test-benchmarks: .venv/.installed-dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m benchmarks

# On a machine with CUDA: it against the processor, and every pair of features on it.
test-gpu: .venv/.installed-dev
	ONCOFED_TEST_DEVICE=cuda $(BIN)/pytest -q -n 4 -m '' tests/test_gpu.py tests/test_pairs.py

# Installs a wheel outside the checkout, and runs the tutorial's commands with it.
test-wheel: .venv/.installed-dev
	$(BIN)/python .ci/wheel.py

# The docs as a searchable site, in build/site. A broken link or an unlisted page fails it.
docs: .venv/.installed-dev
	$(BIN)/mkdocs build

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	if command -v actionlint; then actionlint .github/workflows/*; else echo "No actionlint: the workflow was not checked."; fi

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/.installed
