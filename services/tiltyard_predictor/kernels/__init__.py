"""Compiled CPU kernels. Numba builds them for the CPU at hand on first use, and caches them on disk.

A row's result never depends on which rows share its batch, or on the number of threads. docs/kernels.md has the design.
"""
