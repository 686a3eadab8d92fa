PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench chaos docs lock

install: .venv/installed

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--requirement requirements.lock --editable .
	$(BIN)/python -m compileall -q pipeline
	touch $@

demo: install
	$(BIN)/tidemark demo

test: lint
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks

chaos: install
	$(BIN)/python -m tests.faults.chaos

docs: install
	$(BIN)/python -m tests.operations.reference

lock: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --all-extras --python-version 3.11 --no-header --no-annotate \
		--output-file requirements.lock pyproject.toml
