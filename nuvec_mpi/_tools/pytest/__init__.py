"""The pytest plugin, which makes the ranks' test runs one. `pytest_plugin` loads it."""
