"""One evaluation within its memory: spilling, resuming, and where the time went."""
