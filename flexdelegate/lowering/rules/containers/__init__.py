"""Rules for lists, tensor arrays and variables."""
