"""tools/gpu-check: checks and times the CUDA target, one small item at a time."""
