"""Samplers of op cases, a module per family. `python -m tests.oracle` records them and runs them differentially."""
