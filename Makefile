PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: calibration soak faults bench bench-gpu radio-host docs demo test test-long lint setup

demo: setup
	$(BIN)/testbed demo

test: setup
	$(BIN)/pytest -n auto --maxprocesses 4

test-long: setup
	$(BIN)/pytest -n auto --maxprocesses 4 -m long

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'pip>=25.1'
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[pluto,cluster,monitor]' --group dev
	touch $@

# Rewrites the two files that are made from the settings' own descriptions.
docs: setup
	$(BIN)/python -m testbed.config.docs

# An environment without torch, for a computer that only serves, checks and captures.
radio-host:
	$(PYTHON) -m venv .venv-host
	.venv-host/bin/pip install --quiet 'pip>=25.1'
	.venv-host/bin/pip install --quiet --constraint constraints.txt --group radio-host pyadi-iio
	.venv-host/bin/pip install --quiet --no-deps --editable .

bench: setup
	$(BIN)/pip install --quiet --constraint constraints.txt --group bench
	for each in peers features releases busy link campaign recordings monitor; do $(BIN)/python benchmarks/$$each.py || exit; done
	$(BIN)/python benchmarks/onebit.py scaling

# It installs nothing, so it also runs where there is no network: with .venv if that exists, and else with $(PYTHON).
bench-gpu: PRESENT = $(firstword $(wildcard $(BIN)/python) $(PYTHON))
bench-gpu:
	$(PRESENT) -m pytest -m gpu tests/models
	PYTHONPATH=. $(PRESENT) benchmarks/gpu.py

faults: setup
	$(BIN)/python tests/support/faults.py
	$(BIN)/python tests/support/campaigns.py

soak: setup
	$(BIN)/python tests/support/soak.py

# Whether the 95% intervals cover. A subset: make calibration OPTIONS='--seeds 20 --presets awgn epa'
calibration: setup
	$(BIN)/python benchmarks/calibration.py $(OPTIONS)
