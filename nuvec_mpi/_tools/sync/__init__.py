"""Keeping ranks in step from one test, cell or call to the next, whatever fails in them."""
