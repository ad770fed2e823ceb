"""The plain model that a conversion starts from, whether it is on disk, on the hub or in memory."""
