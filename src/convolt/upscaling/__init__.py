"""Pictures in, larger pictures out: a model's graph is wrapped in the conversions of pixels, and run in tiles."""
