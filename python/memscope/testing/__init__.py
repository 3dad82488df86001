"""The pytest plugin, which `_memscope_pytest` loads when it is first needed."""
