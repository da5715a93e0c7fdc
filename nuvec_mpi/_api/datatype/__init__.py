"""Datatypes: the handle, its codes, and the predefined ones."""

from .datatype import _datatype_create

__all__ = ["_datatype_create"]  # stored pickles name it here
