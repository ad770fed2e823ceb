"""The one reader of users' files: a table, a workbook, JSON, Parquet, or one text a line."""
