"""Training across real machines: the messages, both ends of them, and the engines between."""
