"""Dense convolution: one schedule for GPUs, and a direct and a Winograd one for CPUs."""
