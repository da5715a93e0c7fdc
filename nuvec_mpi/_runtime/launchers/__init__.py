"""One module for each launcher. Each has `detect() -> Placement | None`."""
