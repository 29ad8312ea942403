"""Single numbers: their types, the elementwise functions on them, and symbolic integers."""
