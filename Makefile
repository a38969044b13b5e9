# Each target sets up what it needs. Pass options through ARGS: make serve ARGS="--port 9000"
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
NEWEST_PYTHON ?= python3.14
BIN := $(VENV)/bin

.PHONY: serve test test-oldest test-newest lint

serve: $(VENV)/.serve
	exec $(BIN)/fieldcast serve $(ARGS)

# Each of the two workers keeps to one thread, and to whole files so that they share their servers.
# Hundreds of processes start, so they keep their bytecode even where an image says not to.
test: $(VENV)/.dev
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# The lowest version of every dependency. PYTHON should be the oldest supported one.
test-oldest:
	.ci/versions oldest $(PYTHON) $(VENV)/oldest $(ARGS)

test-newest:
	.ci/versions newest $(NEWEST_PYTHON) $(VENV)/newest $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.serve: pyproject.toml client/pyproject.toml | $(BIN)/pip
	$(BIN)/pip install "$(TORCH)" -e ".[mesh]" -e ./client
	touch $@

# The tests import a small part of these packages, so compiling all of them would waste a minute.
$(VENV)/.dev: pyproject.toml client/pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --no-compile "$(TORCH)" -e ".[dev]" -e ./client
	touch $@ $(VENV)/.serve
