"""What happens for every message: one interface, implemented in C and in Python.

`interface.py` describes it, and `active.py` holds the implementation that this process uses.
"""
