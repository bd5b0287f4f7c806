load_from:
  - python_module: daylake.definitions
