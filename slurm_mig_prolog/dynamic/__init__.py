"""Slices that are made for each job when it starts. docs/dynamic.md explains the design."""
