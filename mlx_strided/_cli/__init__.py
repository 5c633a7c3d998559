"""The commands of `python -m mlx_strided`, and the timing that benchmarks/ shares."""
