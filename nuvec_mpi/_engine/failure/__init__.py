"""Ranks that end, collectives that fail, and going on afterwards."""
