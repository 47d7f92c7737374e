# Each target does its own set-up, inside .venv and .tools.
UV := $(shell command -v uv || echo .tools/uv/bin/uv)
BIN := .venv/bin
BIOME := npx --yes @biomejs/biome@2.6.12
# A worker that runs out of tests takes over some of another's, since their times differ widely.
PARALLEL := --numprocesses 3 --dist worksteal

.PHONY: demo test test-all test-floors lint install tools bench fuzz

demo: install
	$(BIN)/reheard demo

test: install
	$(BIN)/pytest $(PARALLEL) -m "not slow and not real_model" $(PYTEST_ARGS)

test-all: install
	$(BIN)/pytest $(PARALLEL) $(PYTEST_ARGS)

# The oldest Python, and the oldest release of each requirement, that pyproject.toml allows.
# There, mitmproxy's pins rule out the release of Google's SDK that one file of tests needs.
test-floors: | $(UV)
	$(UV) venv --quiet --clear --python 3.12 .tools/floors
	$(UV) pip compile --quiet --python .tools/floors --resolution lowest-direct --no-deps \
	  --extra cluster pyproject.toml >.tools/floors/floors.txt
	$(UV) pip install --quiet --compile-bytecode --python .tools/floors \
	  --constraint .tools/floors/floors.txt --editable . --group dev
	.tools/floors/bin/python -m compileall -q build/__editable__*
	.tools/floors/bin/pytest $(PARALLEL) -m "not slow and not real_model" \
	  --ignore tests/traces/test_providers_rules.py $(PYTEST_ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) check --error-on-warnings

# The third-party agents and parsers that some tests run.
tools: install
	$(BIN)/python tests/support/tools.py

bench: install
	$(BIN)/python benchmarks/run.py $(ONLY)

SECONDS ?= 120
fuzz: install
	@$(UV) pip install --quiet --python .venv atheris
	for target in wires dialects importers; do \
	  mkdir -p .tools/fuzz/$$target && PYTHONPATH=tests/support:tests/traces:tests/replay:tests/proxy \
	  $(BIN)/python tests/fuzz/fuzz.py $$target .tools/fuzz/$$target \
	    -artifact_prefix=.tools/fuzz/ -max_total_time=$(SECONDS) -timeout=5 -rss_limit_mb=1024 || exit; \
	done

# uv compiles all but an editable project. Under PYTHONDONTWRITEBYTECODE each command would do so anew.
install: $(BIN)/python
	@$(UV) pip install --quiet --compile-bytecode --python .venv --constraint constraints.txt --editable . --group dev
	@$(BIN)/python -m compileall -q build/__editable__*

$(BIN)/python: | $(UV)
	$(UV) venv --quiet .venv

.tools/uv/bin/uv:
	python3 -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv
