"""PyTorch modules, by way of `torch.export`. Start at `reader.py`. The table in `operators` needs no PyTorch."""
