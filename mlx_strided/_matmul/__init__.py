"""`matmul_reduce`, and the two ways that it runs."""
