"""Fourier blocks on a latent grid, for meshes that may differ from run to run."""
