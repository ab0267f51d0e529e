"""What tools/bench and tools/gpu-check run. The models are those of test/models."""
