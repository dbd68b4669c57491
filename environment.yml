# From the root of the checkout: conda env create -f environment.yml (or micromamba create -f environment.yml)
# The packages are listed in pyproject.toml, and their tested versions in constraints.txt.
name: vaetext
channels:
  - conda-forge
dependencies:
  - python=3.15
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[test]
