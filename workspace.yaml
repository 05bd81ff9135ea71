load_from:
  - python_module:
      module_name: ascend_assets.definitions
      location_name: ascend_assets
