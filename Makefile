PYTHON ?= python3
BIN := .venv/bin
# Test processes, each with a Kafka and a ClickHouse of its own. A file's tests stay together, in order.
JOBS ?= 3
PYTEST := $(BIN)/pytest --dist loadfile

.PHONY: install demo check test faults lint bench chaos docs lock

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

check: lint
	$(PYTEST) --numprocesses $(JOBS) -m quick

test: lint
	$(PYTEST) --numprocesses $(JOBS) -m "quick or engines"

# One at a time, since these tests give workers short sessions and measure their memory.
faults: install
	$(PYTEST) -m faults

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
