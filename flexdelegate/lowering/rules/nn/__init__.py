"""Rules for layers and their gradients."""
