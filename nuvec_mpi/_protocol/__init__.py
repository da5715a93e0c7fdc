"""Frames, matching, flow control and the wait graph. Nothing here does I/O."""
