"""The agent: the process that owns a job's ranks on one host, and does as the launcher says."""
