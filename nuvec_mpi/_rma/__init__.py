"""One-sided communication: requests that a rank's engine serves without its program."""
