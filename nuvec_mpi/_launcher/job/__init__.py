"""The launcher's side of a running job: its hosts and ranks, and what its failures mean."""

from .job import Job

__all__ = ["Job"]
