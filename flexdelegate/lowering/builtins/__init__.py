"""What is known of each builtin op without running it."""
