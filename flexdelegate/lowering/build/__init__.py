"""Writing a new graph op by op. Each op has its shape inferred, and is folded or simplified, as it arrives."""
