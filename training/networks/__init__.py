"""The networks. Each takes one grey channel and returns named tensors."""
