"""A client and a server over HTTP. docs/deployment.md has the routes."""
