PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test long quick lint wheels

run: .venv/.run
	@$(BIN)/fedpipe build config/config.yaml --cores 8

test: .venv/.test
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder -m "not long"

# The tests that take minutes each, and do not fit into CI's half hour.
long: .venv/.test
	$(BIN)/pytest -m long

# Without the tests that start Snakemake, torchrun or a cluster.
quick: .venv/.test
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder -m "not slow"

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

# For a GPU machine without a network: what `benchmarks.gpu` needs beyond a usual PyTorch image.
WHEELS_PYTHON ?= 3.12
wheels: | $(BIN)/pip
	$(BIN)/pip download --quiet --dest wheels --only-binary :all: --python-version $(WHEELS_PYTHON) \
	    --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 \
	    backports-zstd cryptography ijson openpyxl pydantic tenacity webencodings
	$(BIN)/pip download --quiet --dest wheels --no-deps opacus

.venv/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/.run

$(BIN)/pip:
	$(PYTHON) -m venv .venv
