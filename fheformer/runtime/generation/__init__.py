"""A decoder's turns: the client's prompts, its rounds with a server, and its choice of tokens."""
