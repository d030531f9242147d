# Each target installs what it needs into .venv first.
PYTHON ?= python3
BIN := .venv/bin
# Where a new .venv gets PyTorch: conda-forge, whose build has no CUDA, or pip.
PYTORCH ?= $(shell test "$$(uname)" = Linux && ! nvidia-smi >/dev/null 2>&1 && echo conda-forge || echo pip)

.PHONY: demo install test test-servers test-releases test-shared test-benchmarks test-gpu test-wheel lint docs

demo: .venv/.installed
	$(BIN)/oncofed demo

# With any extras, as in `make install EXTRAS=flare,slides`.
install: .venv/.installed
	$(if $(EXTRAS),$(BIN)/pip install -e '.[$(EXTRAS)]')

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
ifeq ($(PYTORCH),conda-forge)
	$(PYTHON) -m venv .venv/installer
	.venv/installer/bin/pip install -q 'py-rattler>=0.30'
	.venv/installer/bin/python install/small_pytorch.py .venv/pytorch
	rm -r .venv/installer
	.venv/pytorch/bin/python -m venv .venv
	echo ../../../pytorch/lib/python3.12/site-packages > .venv/lib/python3.12/site-packages/pytorch.pth
else
	$(PYTHON) -m venv .venv
endif

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/.installed
