"""The folder that an agent puts in PYTHONPATH for a Python that may lack nuvec-mpi."""
