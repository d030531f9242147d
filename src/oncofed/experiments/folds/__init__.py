"""Cross-validation: each fold is an ordinary run, and a final model takes their scores."""
