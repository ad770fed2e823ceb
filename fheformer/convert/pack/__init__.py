"""From tensors to instructions on slots."""
