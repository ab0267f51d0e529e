"""What every part of the recorder shares: the trace, its inputs and outputs, and host reads."""
