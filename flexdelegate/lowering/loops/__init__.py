"""Recognizing the loops of a draft, and rebuilding them in the form that runs fastest."""
