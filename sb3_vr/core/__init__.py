"""The mathematics, on tensors and arrays. Nothing here imports a host library."""
