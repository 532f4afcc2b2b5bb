"""Layouts: the slices that each GPU of a node is to have. docs/layouts.md has the format."""

DEFAULT_PATH = "/etc/mig-resolve/layout.yaml"
VERSION = 1
