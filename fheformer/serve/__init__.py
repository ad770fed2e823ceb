"""The HTTP service with its stores of jobs and keys, and Ray's workers."""
