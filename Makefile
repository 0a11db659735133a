# `make demo` and `make test` need only Python 3.11 to 3.13. They set up .venv themselves.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Each demo gets a new folder, since a run is never overwritten.
ifndef DEMO_DIR
DEMO_DIR := runs/demo-$(shell date +%Y%m%d-%H%M%S)
endif

.PHONY: demo test lint install

demo: install
	$(BIN)/python -m lerl.train --base_dir="$(DEMO_DIR)/lerl" --gin_files=gin_configs/lerl/dqn_cartpole.gin
	$(BIN)/python -m darlei.train --base_dir="$(DEMO_DIR)/darlei" --gin_files=gin_configs/darlei/demo.gin
	@printf '\nOpen these in a browser:\n  %s\n  %s\n' "$(DEMO_DIR)/lerl/report.html" "$(DEMO_DIR)/darlei/report.html"

# Left to reorder the files, xdist would end on those with few tests, which are among the slowest.
test: lint
	$(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile --no-loadscope-reorder

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 14) else \
		"lineage-rl needs Python 3.11 to 3.13. Choose one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.installed: pyproject.toml | $(BIN)/uv
	@echo "Installing into $(VENV). The first time this takes about 4 GB, much of it the"
	@echo "TensorFlow that Dopamine declares and that training never loads."
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --editable '.[dev]'
	@touch $@
