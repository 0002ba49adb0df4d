"""GraphDefs and FunctionDefs: reading them, planning their runs, and optimizing them."""
