"""The fused CPU training loop, compiled by numba."""
