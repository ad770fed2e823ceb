"""Benchmarks, and the timers of our peers."""
