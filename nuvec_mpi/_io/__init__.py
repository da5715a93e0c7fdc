"""Files that the ranks of a group read and write together."""
