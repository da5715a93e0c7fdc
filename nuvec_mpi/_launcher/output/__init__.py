"""The launcher's standard streams, which the ranks share."""
