"""The eager context, and the one executor for functions, graphs and the partitions of the delegate."""
