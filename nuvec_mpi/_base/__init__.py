"""Constants, errors, settings and the deadline: what every other layer uses."""
