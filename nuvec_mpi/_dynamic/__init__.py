"""Dynamic processes: spawning jobs, ports, and the intercommunicators that join them."""
