"""The functions that have a namesake in `mlx.core`."""
