# Each target sets up all that it needs, inside this folder. It needs only Python 3.11 or later, and make.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
# A test waits for about half of its time, so four at once fill two cores.
PYTEST := $(BIN)/pytest --numprocesses 4 --dist worksteal
STARTER := orchestrator/teambus/starter

# The question reaches the command through the environment, so neither make nor the shell reads it.
Q ?= Where is my order 1042?
override Q := $(value Q)
export Q

# Tests start hundreds of processes, and each would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run ask test test-quick test-lowest test-system lint llm test-llm simulate chaos conformance bench bench-resilience

run: $(VENV)/for-run
	@$(BIN)/teambus run $(STARTER)/helpdesk.py --serve $(STARTER)/shipping.py -- "$$Q"

ask: $(VENV)/for-ask
	@$(BIN)/teambus run $(STARTER)/assistant.py -- "$$Q"

test: $(VENV)/for-dev
	$(PYTEST) $(ARGS)

test-quick: $(VENV)/for-dev
	$(PYTEST) --ignore tests/delivery --ignore tests/deploy --ignore tests/simulation $(ARGS)

# The quick tests with the oldest releases that pyproject.toml allows, in an environment of their own.
test-lowest:
	$(MAKE) VENV=.cache/venv-lowest .cache/venv-lowest/for-lowest test-quick

test-system: $(VENV)/for-dev
	$(PYTEST) -m system $(ARGS)

lint: $(VENV)/for-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

llm: $(VENV)/for-dev
	@$(BIN)/python -m tests.llm.server

test-llm: $(VENV)/for-dev
	$(BIN)/pytest -m llm -s tests/llm

simulate: $(VENV)/for-dev
	$(BIN)/python -m tests.simulation $(ARGS)

chaos: $(VENV)/for-dev
	$(BIN)/python -m tests.chaos $(ARGS)

conformance: $(VENV)/for-dev
	$(BIN)/python -m tests.conformance

bench: $(VENV)/for-dev
	$(BIN)/python -m benchmarks.speed $(ARGS)

bench-resilience: $(VENV)/for-dev
	$(BIN)/python -m benchmarks.resilience $(ARGS)

# Debian's Python can lack ensurepip, in which case the system's pip fills the environment.
$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "teambus needs Python 3.11 or later: make PYTHON=...")'
	@echo "Setting up $(VENV)" >&2
	@if $(PYTHON) -c 'import ensurepip' 2>/dev/null; then \
		$(PYTHON) -m venv $(VENV) && $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv; \
	else \
		$(PYTHON) -m venv --without-pip $(VENV) && $(PYTHON) -m pip --python $(BIN)/python install --quiet uv || \
		{ echo "This Python has neither venv nor pip. On Debian and Ubuntu: sudo apt-get install python3-venv" >&2; exit 1; }; \
	fi

$(VENV)/for-run: pyproject.toml constraints.txt | $(BIN)/uv
	@$(INSTALL) --editable '.[embeddings]'
	@touch $@

$(VENV)/for-ask: pyproject.toml constraints.txt | $(BIN)/uv
	@$(INSTALL) --editable '.[embeddings,providers]'
	@touch $@

$(VENV)/for-dev: pyproject.toml constraints.txt | $(BIN)/uv
	@$(INSTALL) --editable '.[dev]'
	@touch $@

$(VENV)/for-lowest: $(VENV)/for-dev
	@$(BIN)/uv pip install --quiet --python $(BIN)/python --upgrade --resolution lowest-direct --editable '.[all]'
	@touch $@
