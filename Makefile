# Each target makes its own virtual environment, given only Python 3.11 or later.
PYTHON ?= python3

.PHONY: demo test quick lint docs bench bench-gpu verdicts oldest release

demo: .venv/ready
	.venv/bin/wgf compare --output results

# Many tests start a process, which should not have to compile the source again.
test: .venv-dev/ready
	.venv-dev/bin/python -m compileall -q wgf
	.venv-dev/bin/python -m pytest -q -n 2 --dist worksteal

QUICK = balance balls cli equilibrium error_bars estimators files formats grid_distance jko \
	lazy_kernel lazy_plots lazy_ridge mobility optimisers population properties stability \
	start_and_until sweep_store tangent terms traits transport user_data

quick: .venv-dev/ready
	.venv-dev/bin/python -m pytest -q -n 2 --dist worksteal $(QUICK:%=tests/test_%.py)

docs: .venv-docs/ready
	NO_MKDOCS_2_WARNING=1 .venv-docs/bin/mkdocs build

lint: .venv-dev/ready
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks

bench-gpu: .venv-gpu/ready
	.venv-gpu/bin/python -m pytest -q tests/test_device.py
	.venv-gpu/bin/python -m benchmarks.gpu

verdicts: .venv/ready
	.venv/bin/python -m benchmarks.verdicts --first 5000 --patience 40
	.venv/bin/python -m benchmarks.verdicts --first 11000 --count 54 --patience 40

oldest:
	$(PYTHON) tools/installs.py oldest

release:
	$(PYTHON) tools/installs.py wheel git manual

.venv-dev/ready: EXTRAS = [dev]
.venv-docs/ready: EXTRAS = [docs]
.venv-bench/ready: EXTRAS = [bench]
.venv-gpu/ready: EXTRAS = [dev,bench]
.venv-gpu/ready: MORE = "jax[cuda13]"
.venv/ready .venv-dev/ready .venv-docs/ready .venv-bench/ready .venv-gpu/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".$(EXTRAS)" $(MORE)
	touch $@
