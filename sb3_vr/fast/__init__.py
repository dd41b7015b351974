"""The speed layer: NumPy passes for small networks, one fused optimizer step, and CUDA graphs.

Each gives what torch's ordinary way gives, to rounding, and a test holds it to that. ``units`` standardises in place
of VecNormalize.
"""
