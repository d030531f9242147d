"""Sites, the coordinator's round loop, and what passes between them."""
