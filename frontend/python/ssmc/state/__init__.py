"""The Python objects and tensors that outlive a call: how to compare, change and restore them."""
