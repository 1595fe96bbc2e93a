# Every target sets up what it needs. Pass options through ARGS: make test ARGS="-k policy"

PYTHON ?= python3
PYTHON_VERSION := $(shell cat .python-version)
IS_SUPPORTED = $(shell $(PYTHON) -c 'import sys; sys.exit(sys.version_info < ($(subst .,$(COMMA),$(PYTHON_VERSION))))' 2>/dev/null && echo yes)
COMMA := ,
VENV := .venv/python-$(PYTHON_VERSION)
BIN := .venv/bin

.PHONY: demo test test-quick lint bench soak faults

demo: .venv/installed-demo
	$(BIN)/fraud-triage demo $(ARGS)

# The tests mostly wait for servers, so two cores carry four workers. To debug: ARGS="-n 0"
test: .venv/installed-dev
	$(BIN)/python -m tests.support.services
	$(BIN)/pytest -n 4 --dist loadgroup --no-loadscope-reorder --cov --cov-report term:skip-covered $(ARGS)

test-quick: .venv/installed-dev
	$(BIN)/pytest tests/unit tests/contract -m "not subprocess" $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks $(ARGS)

soak: .venv/installed-dev
	$(BIN)/python -m tests.faults.soak $(ARGS)

faults: .venv/installed-dev
	$(BIN)/python -m tests.faults.table $(ARGS)

# A virtual environment that was made for another version of Python is replaced.
$(VENV):
	@$(if $(IS_SUPPORTED),,$(error fraud-triage needs Python $(PYTHON_VERSION) or later, and $(PYTHON) is older or missing; run make PYTHON=python$(PYTHON_VERSION)))
	$(PYTHON) -m venv --clear .venv
	@touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(VENV)
	@echo "Installing fraud-triage[$*] into .venv"
	@$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[$*]"
	@touch $@
