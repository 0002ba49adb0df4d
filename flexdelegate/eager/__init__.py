"""The eager context, the executor, and sessions over GraphDefs."""
