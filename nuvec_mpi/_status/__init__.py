"""What a rank shows of itself to `nuvec-mpirun --status`. Nothing here knows of an engine."""
