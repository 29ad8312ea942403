"""Upscales video. Frames stream from a decoder through the devices to an encoder, and other streams are copied."""
