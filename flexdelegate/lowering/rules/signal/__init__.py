"""Rules for transforms and audio features."""
