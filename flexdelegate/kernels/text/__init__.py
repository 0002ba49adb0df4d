"""Strings, Unicode, hashing, lookup tables and Example parsing."""
