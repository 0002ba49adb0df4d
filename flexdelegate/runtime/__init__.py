"""The stock runtimes. Only this package touches their private names."""
