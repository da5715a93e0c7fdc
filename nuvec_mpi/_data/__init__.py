"""What is sent: buffer specs, type maps, reductions and pickling."""
