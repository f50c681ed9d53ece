"""Compiled CPU kernels. Numba builds them for the CPU at hand on first use, and keeps them on disk.

A row's result never depends on which rows share its batch, or on the number of threads.
"""
