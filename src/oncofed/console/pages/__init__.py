"""The console's pages. Each module lists its `PAGES`, which only read, and its `ACTIONS`."""
