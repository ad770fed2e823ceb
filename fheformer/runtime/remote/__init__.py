"""A client and a server over HTTP. docs/http.md has the routes."""
