"""The one reader of users' files: a table, a workbook, JSON, Parquet, or one text a line."""

from fheformer.runtime.input_files.reader import Examples, NamedSource, read_examples, read_texts

__all__ = ["Examples", "NamedSource", "read_examples", "read_texts"]
