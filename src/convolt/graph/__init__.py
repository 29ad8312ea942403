"""Networks as graphs of a few primitives, each with a NumPy definition. No device is known here."""
