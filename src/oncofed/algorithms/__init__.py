"""The aggregation methods, one to a file. They know no files, images or network."""
