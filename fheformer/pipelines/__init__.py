"""Transformers' pipelines, encrypted."""
