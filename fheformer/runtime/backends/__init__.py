"""What can evaluate a model for a session."""
