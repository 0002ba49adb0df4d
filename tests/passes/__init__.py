"""The structure that each pass, simplifier and shape rule gives. Only `rewriter` knows where they live."""
