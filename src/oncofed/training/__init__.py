"""What happens inside one site: the local training loop, features and inference."""
