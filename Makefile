PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --quiet $(PIP_FLAGS) --editable

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-benchmarks
	$(BIN)/python -m benchmarks.quality bundled
	$(BIN)/python -m benchmarks.one_row

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml .venv/pyvenv.cfg
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml .venv/pyvenv.cfg
	$(INSTALL) ".[dev]"
	touch .venv/installed $@

.venv/installed-benchmarks: pyproject.toml .venv/pyvenv.cfg
	$(INSTALL) ".[benchmarks]"
	touch .venv/installed $@
