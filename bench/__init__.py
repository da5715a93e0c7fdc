"""The benchmark: `make bench`, or `python -m bench --help` for a part of it."""
