PYTHON ?= python3
BIN := .venv/bin
PORT ?= 3000
LOWEST ?= .venv-lowest

.PHONY: install demo test test-quick test-lowest lint docs lock

install: .venv/.installed

.venv/.installed: requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-deps --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

demo: install
	$(BIN)/ascend-assets up --demo --home .demo --port $(PORT)

test: install
	$(BIN)/python -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder --durations=40

test-quick: install
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m "not service and not browser"

# Needs uv. Runs TESTS (default: all) on the lowest allowed version of each direct dependency.
test-lowest:
	uv venv --quiet --clear --python 3.11 $(LOWEST)
	uv pip compile --quiet --python $(LOWEST) pyproject.toml --resolution lowest-direct \
		--extra dask --extra postgres --extra notify --extra s3 --output-file $(LOWEST)/lowest.txt
	uv pip install --quiet --python $(LOWEST) --compile-bytecode \
		--requirement $(LOWEST)/lowest.txt --editable '.[dev]'
	$(LOWEST)/bin/python -m pytest -q $(TESTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python -m docs.generate

# Needs uv. The lock holds names and versions only, so it works with any package index.
lock:
	uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-annotate --no-header --output-file requirements.lock
