"""Private search: a client finds and fetches a server's documents, and shows it neither."""
