# PYTHON=... picks the interpreter. By default uv finds the version in .python-version.
# UV_TORCH_BACKEND=cpu installs PyTorch without the CUDA libraries.
BIN := .venv/bin
UV := .uv/bin/uv
CREATED := .venv/.created
READY := .venv/.installed

.PHONY: reproduce lab site test test-install test-pretrained test-gpu bench

# Trains the toy chapters and rebuilds the rest from the record. PROFILE=full trains everything.
reproduce: $(READY)
	$(BIN)/vaetext reproduce $(if $(PROFILE),--profile $(PROFILE))

lab: $(READY)
	$(BIN)/jupyter lab notebooks

# Writes output/site/ from the committed notebooks, docs and record.
site: $(READY)
	$(BIN)/python -m docs.site

# pytest also runs nbval on the committed notebooks, and every notebook through papermill at smoke.
test: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

# A wheel and a git URL, each in a new environment.
test-install: $(READY)
	$(BIN)/pytest -m install tests/test_wheel.py

# Downloads the default pretrained models (450 MB), and trains them briefly.
test-pretrained: $(READY)
	$(BIN)/pytest -m download tests/test_pretrained.py

test-gpu: $(READY)
	$(BIN)/python -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'PyTorch sees no GPU.')"
	$(BIN)/pytest tests/test_cuda*.py
	$(BIN)/python -m tests.benchmarks

bench: $(READY)
	$(BIN)/python -m tests.benchmarks

# uv has an environment of its own, so that it survives a rebuild of .venv.
$(UV): constraints.txt
	$(or $(PYTHON),python3) -m venv --clear .uv
	.uv/bin/python -m pip install --quiet --constraint constraints.txt uv

# A .venv without this marker, such as that of vaetext 0.1.0, is replaced.
$(CREATED): .python-version | $(UV)
ifdef PYTHON
	@$(PYTHON) -c "import sys; sys.exit(None if sys.version_info >= (3, 15) else 'PYTHON must be Python 3.15 or later.')"
endif
	$(UV) venv --quiet --clear --seed $(if $(PYTHON),--python $(PYTHON)) .venv
	touch $@

$(READY): $(CREATED) pyproject.toml constraints.txt | $(UV)
	$(UV) pip install --python $(BIN)/python --constraint constraints.txt --editable ".[test]"
	touch $@
