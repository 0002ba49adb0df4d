"""Ops that GraphDefs hold and TFLite models do not: placeholders, control flow, calls and reference variables."""
