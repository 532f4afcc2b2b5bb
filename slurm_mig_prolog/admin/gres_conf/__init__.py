"""Writing gres.conf and Gres= for a node's hardware."""
