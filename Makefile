PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint types bench bench-quick

demo: $(VENV)/installed
	$(BIN)/silvics run data/flights.toml

test: lint types
	$(BIN)/pytest --numprocesses 2 --dist loadfile

bench: $(VENV)/installed-bench
	$(BIN)/python benchmarks/matrix.py

bench-quick: $(VENV)/installed-bench
	$(BIN)/python benchmarks/matrix.py --quick

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow setuptools' package-dir, so it reads the same layout as a tree of links.
types: $(VENV)/installed-test
	rm -rf build/types && mkdir -p build/types/silvics
	ln -s $(abspath $(wildcard api/*) cluster ensembles flows reports store) build/types/silvics
	MYPYPATH=build/types $(BIN)/mypy -p silvics

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	touch $@
