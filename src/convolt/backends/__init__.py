"""For each API, an emitter for the kernel language and a device to run the result. No operator is known here."""
