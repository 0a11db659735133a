# `make demo` and `make test` need only Python 3.11 to 3.13. They set up .venv themselves.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Each demo gets a new folder, since a run is never overwritten.
ifndef DEMO_DIR
DEMO_DIR := runs/demo-$(shell date +%Y%m%d-%H%M%S)
endif

# Left to reorder the files, xdist would end on those with few tests, which are among the slowest.
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile --no-loadscope-reorder
# The rules of both papers, Gin and the manual. None of these makes a run or starts a worker.
QUICK_TESTS := tests/test_docs.py tests/test_studies.py tests/test_public_names.py \
	tests/lerl/evolution/test_evolution.py tests/lerl/algorithms/test_pqn.py tests/lerl/cpu \
	tests/lerl/common/test_gin.py tests/lerl/common/test_settings.py \
	tests/lerl/common/test_statistics.py tests/lerl/common/test_checkpoints.py \
	tests/lerl/common/test_run_directory.py tests/lerl/config/test_names.py \
	tests/darlei/evolution tests/darlei/morphology tests/darlei/tasks/test_flat.py \
	tests/darlei/learning/test_ppo.py tests/fixtures/test_released_names.py

.PHONY: demo test test-all pytest check lint docs install gpu-check

demo: install
	$(BIN)/python -m lerl.train --base_dir="$(DEMO_DIR)/lerl" --gin_files=gin_configs/lerl/dqn_cartpole.gin
	$(BIN)/python -m darlei.train --base_dir="$(DEMO_DIR)/darlei" --gin_files=gin_configs/darlei/racing_demo.gin
	@printf '\nOpen these in a browser:\n  %s\n  %s\n' "$(DEMO_DIR)/lerl/report.html" "$(DEMO_DIR)/darlei/report.html"

# Side by side, since mypy alone leaves the other cores idle.
test: $(VENV)/.dev
	$(MAKE) --jobs=2 lint pytest

test-all: test
	$(PYTEST) -m slow

pytest: $(VENV)/.dev
	$(PYTEST) -m "not slow"

check: lint
	$(PYTEST) $(QUICK_TESTS)

# It installs nothing, so it needs no network. Without .venv it uses the packages of $(PYTHON).
gpu-check:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu $(PARTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The pages are gathered as they lie in the clone, so that one link works there and on the site.
docs: $(VENV)/.dev
	$(BIN)/pytest --quiet tests/test_docs.py -k link  # Zensical checks only links to pages.
	rm -rf build/pages && mkdir -p build/pages
	cp -R *.md CITATION.cff docs examples build/pages
	$(BIN)/zensical build --clean --strict
	@printf '\nTo read and search it: %s -m http.server --bind localhost --directory build/site\n' $(BIN)/python

install: $(VENV)/.installed

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 14) else \
		"lineage-rl needs Python 3.11 to 3.13. Choose one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.installed: pyproject.toml unused-dependencies.txt | $(BIN)/uv
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode \
		--excludes unused-dependencies.txt --editable .
	@touch $@

# The tests compare us with stock Dopamine, which does load TensorFlow and OpenCV.
$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --editable '.[dev]'
	@touch $@
