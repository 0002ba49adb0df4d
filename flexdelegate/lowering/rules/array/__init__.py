"""Rules for ops that move, cut, join and search tensors."""
