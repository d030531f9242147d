"""A site, the coordinator, and the tasks and replies that pass between them."""
