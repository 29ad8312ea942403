"""Schedules for Hopper's asynchronous pipeline.

One workgroup stays on each multiprocessor. Its last warpgroup, the producer, keeps a ring of buffers in shared memory
filled by bulk copies. The other two, the consumers, multiply from it and run the epilogue.
"""
