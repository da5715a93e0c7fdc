"""Requests: plain, persistent, partitioned and generalized."""
