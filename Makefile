PYTHON ?= python3
BIN := .venv/bin
DEMO := --storage sqlite:///out/demo.db
LOWEST := build/lowest
SHORT_SUITE := tests/data tests/formats tests/test_python_page.py tests/cli/test_results_section.py \
	tests/search/test_catalog.py

.PHONY: install demo test test-lowest lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[test,lint]"
	touch $@

demo: install
	mkdir -p out
	$(BIN)/starnet search demo --preset paper-fast --trials 60 --steps 500 $(DEMO)
	$(BIN)/starnet correlate $(DEMO) --out out/demo.html

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# The oldest releases that pyproject.toml allows, laid over .venv so that PyTorch is not installed twice.
build/lowest/installed: pyproject.toml .ci/lowest.py | install
	rm -rf $(LOWEST) && mkdir -p $(LOWEST)
	$(BIN)/python .ci/lowest.py > $(LOWEST)/pins.txt
	$(BIN)/pip install --quiet --no-compile --no-warn-conflicts --target $(LOWEST) --requirement $(LOWEST)/pins.txt
	touch $@

test-lowest: build/lowest/installed
	PYTHONPATH="$(CURDIR)/$(LOWEST)" NUMBA_CACHE_DIR="$(CURDIR)/$(LOWEST)/numba-cache" \
		$(BIN)/pytest --numprocesses 2 --dist loadfile $(SHORT_SUITE)

# mypy and import-linter find the folders under their import names through a link.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing && ln -sfn ../.. build/typing/starnet
	$(BIN)/mypy
	PYTHONPATH=build/typing $(BIN)/lint-imports --no-cache
