channels:
  - conda-forge
dependencies:
  - gawk
