"""Predictions as files. One HDF5 file is filled, and every other type is made from it."""
