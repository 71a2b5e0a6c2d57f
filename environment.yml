# In a clone: conda env create -f environment.yml && conda activate mia && mia book
name: mia
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - beautifulsoup4>=4.13
  - filelock
  - ipykernel
  - jinja2
  - joblib>=1.4
  - jupyter-book=1.0.4
  - jupytext
  - matplotlib-base
  - nbconvert-core
  - numpy>=2
  - openpyxl
  - orjson
  - pandas>=2.2
  - papermill
  - pillow
  - pip
  - platformdirs
  - requests
  - psutil
  - pyarrow
  - pytorch>=2.11
  - scikit-learn>=1.6
  - scipy
  - seaborn-base
  - statsmodels
  - sympy
  - torchvision
  - tqdm
  - transformers>=5
  - pip:
      - sphinx-mathjax-offline
      - sphinx-proof
      - --editable .[book,benchmark]
