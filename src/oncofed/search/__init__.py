"""The hyperparameter search and the rules that combine its optima. It trains nothing itself."""
