"""Running programs: the caches, the plan for each input shape, and `Model`."""
