"""Why a task has its devices, whether they are in force, and what its owner should do next."""
