"""From predictions, or sums of them, to the scores of a model's results."""
