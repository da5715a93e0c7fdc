"""`--trace`: a timeline of all MPI calls. Without the flag, none of this is imported.

A record travels from `recorder` on a rank, through `pipes` on that host's agent, to
`collector` in the launcher, which writes the file and adds the record to `summary`.
"""
