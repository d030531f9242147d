"""Several outcomes in one command. Each is an ordinary run, in a folder of its own."""
