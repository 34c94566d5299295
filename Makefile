PYTHON ?= python3
BIN := .venv/bin
LOCK := requirements-dev.txt

.PHONY: demo test test-full lint histories chaos fuzz bench lock lab-down

demo: .venv/.product
	@config/examples/demo.sh $(BIN)/broker

test: lint
	@tests/run.sh

test-full: lint
	@tests/run.sh --full

lint: .venv/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	find broker config tests -name '*.sh' -not -path '*/samples/*' \
		-exec $(BIN)/shellcheck -x -P SCRIPTDIR .ci/run config/mail-hook {} +

histories: .venv/.development
	$(BIN)/python -m tests.faults.histories

chaos: .venv/.development
	$(BIN)/python -m compileall -q broker
	$(BIN)/python -m tests.faults.chaos

fuzz: .venv/.development
	@tests/faults/fuzz/run.sh

bench: .venv/.development
	@tests/bench/run.sh

lock:
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml -o $(LOCK)

lab-down:
	tests/lab/down.sh

.venv/.product: pyproject.toml $(LOCK)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c $(LOCK) -e .
	@touch $@

.venv/.development: .venv/.product
	$(BIN)/python -m pip install -q -r $(LOCK)
	@touch $@
