"""MPI for Python without the install and without the hangs."""
