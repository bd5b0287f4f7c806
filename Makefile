PYTHON ?= python3
BIN := .venv/bin

.PHONY: run ui test test-all test-dagster lint bench reference install

run: .venv/runnable
	$(BIN)/daylake run --sample
	@echo 'To open the UI: make ui'

ui: .venv/runnable
	$(BIN)/daylake dev

# Three workers keep two cores busy, since many tests wait for a server or a retry.
test: install
	$(BIN)/pytest -n 3 --dist worksteal -m "not slow"

test-all: test test-dagster
	$(BIN)/pytest -n 3 --dist worksteal -m slow

# The oldest Dagster that daylake supports, laid over the environment.
test-dagster: .venv/oldest
	PYTHONPATH=$(CURDIR)/.venv/oldest $(BIN)/pytest -n 2 --dist worksteal \
		tests/test_guest.py tests/test_event_log.py tests/test_location.py -k "not bare"

.venv/oldest: .venv/installed
	rm -rf $@
	$(BIN)/pip install --quiet --no-deps --target $@ setuptools gql==3.5.3 graphql-core==3.2.6 dagster==1.12.0 \
		$(foreach part,graphql pipes shared webserver,dagster-$(part)==1.12.0) dagster-aws==0.28.0 dagster-databricks==0.28.0

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: install
	$(BIN)/python -m benchmarks $(ONLY)

reference: install
	$(BIN)/python docs/reference.py > docs/reference.md

install: .venv/installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "daylake needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# Only what running needs. Python compiles a module when it first imports it, and most are never imported.
.venv/runnable: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --constraint requirements.lock --editable .
	touch $@

.venv/installed: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@ .venv/runnable
