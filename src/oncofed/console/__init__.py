"""`oncofed ui`: a local web application over the same functions and commands as the terminal."""
