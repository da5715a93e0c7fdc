"""What the ranks of a communicator do together, besides messages and collectives."""
