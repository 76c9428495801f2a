"""Benchmarks and simulators, whose effects are known."""
