"""Bytes between two processes: the side channel, the handshake, links and lanes."""
