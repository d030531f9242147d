"""NVIDIA FLARE as the pipe: it carries messages over mutual TLS, and knows nothing of them."""
