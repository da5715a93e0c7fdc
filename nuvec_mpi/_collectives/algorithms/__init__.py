"""Algorithms. Each adds one member's steps to a `Builder`, and knows members only by index."""
