"""Layouts: the slices that each GPU of a node is to have. docs/layouts.md has the format."""

from ...settings import LAYOUT_PATH

DEFAULT_PATH = LAYOUT_PATH
VERSION = 1
