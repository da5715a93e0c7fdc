"""The side channel: the TCP star that assembles a world, and its raw all-gather."""
