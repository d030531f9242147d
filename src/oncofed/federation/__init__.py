"""A site, the coordinator, and the queries and replies that pass between them."""
