PYTHON ?= python3
BIN := .venv/bin
DEMO := --storage sqlite:///out/demo.db

.PHONY: install demo test lint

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

# mypy and import-linter find the folders under their import names through a link.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing && ln -sfn ../.. build/typing/starnet
	$(BIN)/mypy
	PYTHONPATH=build/typing $(BIN)/lint-imports --no-cache
