"""Files of answers, in which each stands beside its input's own columns."""
