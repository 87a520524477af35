"""Signatures to JSON Schema, arguments to Python, and results to JSON.

`arguments/` builds on `results/`, and both on `validation/`. So does `portability/`, which fits
names and schemas to hosts. The modules beside them read the things that they share: callables,
annotations, models, encoders and the names of secrets.
"""
