"""Users' files and tables, and the adapters that turn an input into embeddings."""
