"""Triton kernels, CUDA graphs and transfers."""
