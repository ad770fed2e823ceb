"""Graphs of tensors and programs on ciphertexts, as plain data. No torch."""
