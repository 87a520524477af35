"""From a function's signature to a JSON Schema, and from JSON to its arguments.

Start at `signature.py`. It has `builder.py` make a `TypeSchema` for each annotation. At each call
it validates the arguments, coerces them if they do not fit, and converts them to Python objects.
`bulk.py` is a quicker way to convert the items of a long list.
"""
