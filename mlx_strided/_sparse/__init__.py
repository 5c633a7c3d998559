"""Sparse (COO) coordinates under another shape."""
