"""The watcher: a process on each host that reads its ranks' records, and finds who is at fault."""
