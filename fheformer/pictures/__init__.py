"""A converted model in HTML."""
