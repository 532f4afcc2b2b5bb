"""Text and JSON that several commands print."""
