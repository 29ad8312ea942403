"""Convolt runs trained convolutional networks on any GPU or CPU."""
