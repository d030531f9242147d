"""The report of several outcomes."""
