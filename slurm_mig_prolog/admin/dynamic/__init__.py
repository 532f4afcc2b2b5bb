"""The parts of the admin commands that are only for dynamic slices."""
