"""Client, server, simulation and files. No torch."""
