"""Rewrites that keep a model clear of the runtimes' bugs. None is for speed."""
