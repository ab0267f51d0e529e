"""`torch.func` over a compiled module. recording/transforms.py has it inside one."""
