PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST ?= .venv-lowest
NEWEST ?= .venv-newest
PYTEST := pytest --numprocesses auto --maxprocesses 4 --quiet
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-cuda test-lowest test-newest docs install

demo: install
	$(BIN)/erisk demo
	@echo "To put erisk on your path first: . $(BIN)/activate"

install: $(VENV)/.installed

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/$(PYTEST)

test-cuda: $(VENV)/.installed-dev
	$(BIN)/pytest --quiet -m cuda

# With the oldest libraries that pyproject.toml allows. It needs Python 3.11.
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	grep -oE '[a-z0-9-]+(\[[a-z]+\])?>=[0-9.]+' pyproject.toml \
		| sed -E '/^hatchling/d; s/\[.*\]//; s/>=/==/' > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/constraints.txt --editable '.[dev]'
	NUMBA_CACHE_DIR=$(abspath $(LOWEST))/numba $(LOWEST)/bin/$(PYTEST) -k "not command_reference"

# With the newest libraries that this Python can install.
test-newest:
	$(PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/pip install --quiet --upgrade --upgrade-strategy eager --editable '.[dev]'
	NUMBA_CACHE_DIR=$(abspath $(NEWEST))/numba $(NEWEST)/bin/$(PYTEST) -k "not command_reference"

docs: $(VENV)/.installed-dev
	WRITE_DOCS=1 $(BIN)/pytest --quiet tests/test_docs.py -k command_reference

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into $(VENV); the first time takes a few minutes."
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.installed
