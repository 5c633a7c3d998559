"""What takes a whole function or graph: `fuse`, `eval`, `explain` and their kin."""
