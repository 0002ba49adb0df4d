"""Ops that move, pick or order elements without computing new ones."""
