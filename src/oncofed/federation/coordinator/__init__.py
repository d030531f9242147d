"""The coordinator: it enrols sites, adds up their replies, and runs the rounds."""
