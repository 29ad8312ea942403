"""Rebuilds the built-in upscaling model. It is not part of the installed package."""
