"""The kernels, each written once in `convolt.lang`. They know kinds of machine, but no API."""
