"""Programs with short steps. Each has `solve(comm)` and `is_right(comm, answer)`."""
