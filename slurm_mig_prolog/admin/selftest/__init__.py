"""Testing a node's bindings with real jobs."""
