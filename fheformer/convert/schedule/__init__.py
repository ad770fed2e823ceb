"""The grid, the levels and the bootstraps of a program, chosen by cost."""
