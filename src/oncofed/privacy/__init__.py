"""What protects patients: withholding, masks, noise, and the accounts of what was spent."""
