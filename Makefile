PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --quiet $(PIP_FLAGS) --editable

.PHONY: demo desk test lint bench

demo: .venv/installed
	$(BIN)/python examples/demo.py

desk: .venv/installed build/loans.rarekin
	$(BIN)/rarekin serve build/loans.rarekin build/loans.csv --port 0 --open

# A bundled table of loans, with its labels hidden.
build/loans.rarekin: | .venv/installed
	mkdir -p build
	$(BIN)/python -c "import rarekin; from rarekin import datasets; \
		rarekin.read_table(datasets.path('credit_data')).drop('class').write_csv('build/loans.csv')"
	$(BIN)/rarekin fit build/loans.csv -o $@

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
