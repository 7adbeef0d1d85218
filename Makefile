PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
FOR_DEMO := $(VENV)/.installed-for-demo

.PHONY: demo test test-slow lint install

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable '.[export,cpu,dev]'
	touch $@ $(FOR_DEMO)

$(FOR_DEMO): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable '.[export,cpu]'
	touch $@

# With IMAGE=photo.jpg it counts the people in that photo; without, the coins in a sample photo.
ifdef IMAGE
demo: export PHOTO := $(value IMAGE)
demo: $(FOR_DEMO)
	$(BIN)/edgecount export crowd --output bundles/crowd
	$(BIN)/edgecount count bundles/crowd --draw demo -- "$$PHOTO"
	$(BIN)/edgecount bench bundles/crowd --image "$$PHOTO" --runs 5
else
COINS = "$$($(BIN)/python -c 'import skimage.data as d; print(d.data_dir)')/coins.png"
demo: $(FOR_DEMO)
	$(BIN)/python -m pip install --quiet 'scikit-image>=0.24'
	$(BIN)/edgecount export objects --output bundles/coins --classes coins
	$(BIN)/edgecount count bundles/coins --draw demo $(COINS)
	$(BIN)/edgecount bench bundles/coins --image $(COINS) --runs 5
endif

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not slow'

test-slow: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
