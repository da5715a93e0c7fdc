"""Compiled packages that are linked with a real MPI library, in a process on the star.

Such a package may be loaded, as h5py is for serial work. It may not start its library in a job of
several ranks, where that would form a world of its own, and it may not be given our handles.
"""
