channels:
  - conda-forge
dependencies:
  - sqlite
