"""Encoders from the Hugging Face Hub or a folder, built from timm's layers and no other code."""
