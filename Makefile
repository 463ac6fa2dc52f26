# Each target installs what it needs into .venv. It takes Python 3.11 or later.

PYTHON ?= python3
# The public data sets, for the benchmarks of accuracy. docs/benchmarks.md says where to get them.
DATA ?= ../shared/data
# The quick ones come first. Choose some with: make bench BENCH="scan_speed chaos"
BENCH ?= scan_speed interval_search command_times scan_latency plc_latency stream_correction table_loading \
	fleet_push hub_backlog hub_fleet hub_queries chaos journal_writes export_cost station_memory dashboard \
	first_day drift lots identity lab_loop fleet harvests crops_left_out accuracy

BIN := .venv/bin

.PHONY: help demo test lint bench check-package check-deploy
.NOTPARALLEL:

help:
	@echo "make demo           Run a simulated mill with its dashboard"
	@echo "make test           Run the tests"
	@echo "make lint           Check format, style, types and the direction of imports"
	@echo "make bench          Run the benchmarks; BENCH=name chooses some"
	@echo "make check-package  Install from a wheel and a git URL, and run the main job"
	@echo "make check-deploy   Try the pins, ARM, installing and upgrading (as root, on Debian)"

demo: .venv/all.installed
	$(BIN)/nirmill demo $(ARGS)

# Many tests mostly wait for other processes, so two cores can serve four at once.
test: .venv/dev.installed
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-package: .venv/dev.installed
	$(BIN)/pytest -n 2 tests/deploy/check_package.py $(ARGS)

check-deploy: .venv/dev.installed
	$(BIN)/pytest -n 2 --dist loadfile tests/deploy/check_install.py \
		tests/deploy/check_upgrade.py tests/deploy/check_used_mill.py tests/deploy/check_arm.py $(ARGS)

bench: $(BENCH:%=bench-%)

bench-accuracy bench-crops_left_out bench-drift bench-fleet bench-harvests bench-identity \
		bench-lab_loop bench-lots: bench-%: .venv/dev.installed
	@echo "== $*"
	@if [ -d "$(DATA)" ]; then $(BIN)/python -m tests.benchmarks.$* "$(DATA)"; \
	else echo "skipped: it needs the data sets, and $(DATA) is absent; set DATA=folder"; fi

# These variables hold OpenBLAS to an old, slow kernel.
bench-interval_search: UNSET := -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE

bench-%: tests/benchmarks/%.py .venv/dev.installed
	@echo "== $*"
	@env $(UNSET) $(BIN)/python -m tests.benchmarks.$*

bench-%:
	@echo "there is no benchmark $*; they are in tests/benchmarks/" >&2; exit 1

.venv/all.installed .venv/dev.installed: .venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@ .venv/all.installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "nirmill needs Python 3.11 or later; name one: make PYTHON=python3.11" >&2; exit 1; }
	@# Debian ships ensurepip apart. Without it, an installed pip can still fill a new environment.
	@if $(PYTHON) -c 'import ensurepip' 2>/dev/null; then $(PYTHON) -m venv .venv; \
	elif $(PYTHON) -c 'import pip' 2>/dev/null; then $(PYTHON) -m venv --without-pip .venv && \
		$(PYTHON) -m pip --python $(BIN)/python install --quiet pip; \
	else echo "$(PYTHON) has no pip; run: sudo apt install python3-venv" >&2; exit 1; fi
