"""Sessions over GraphDefs, and their thread pools."""
