"""Signatures to JSON Schema, arguments to Python, and results to JSON.

`arguments/` builds on `results/`, and both on `validation/`. The modules beside them read the
things that they share: callables, annotations, models and encoders.
"""
