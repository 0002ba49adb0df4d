"""The steps of a rewrite that work on whole graphs. `lowering.pipeline` lists them."""
