"""Polynomials and tables in place of the functions that encryption cannot compute."""
