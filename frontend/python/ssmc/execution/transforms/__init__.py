"""`torch.func` over a compiled module. recording/tracing/transforms.py handles it inside one."""
