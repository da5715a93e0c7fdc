"""Communicators: one file for each group of calls, joined in `comm.py`."""
