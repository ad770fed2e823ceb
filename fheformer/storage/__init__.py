"""Models, keys and messages as files. docs/formats.md lays them out."""
