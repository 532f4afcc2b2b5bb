"""Which devices a task holds, and what is exported for it."""
