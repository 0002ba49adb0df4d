"""What can be known of an op without running it: its effects, and its shapes where some sizes are unknown."""
