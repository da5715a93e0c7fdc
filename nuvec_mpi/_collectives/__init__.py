"""Collectives: planners check the arguments, and algorithms write the schedules for the core."""
