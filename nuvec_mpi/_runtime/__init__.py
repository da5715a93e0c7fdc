"""This process as a rank: who it is, and its start, end and forks."""
