"""Setting up a Grid Engine host. binding/gridengine.py reads what its jobs are granted."""
