"""Serves the operations of an OpenAPI document as tools.

`source.Api` puts the other modules together. At the start, `loading` reads a `Document`, `routes`
names its operations and chooses among them, and `operations` and `schemas` describe each as a
tool. For a call, `requests` writes the HTTP request, one of the `senders` delivers it, and
`results` converts the response, with the help of `masking` and `selecting`.

`loading` uses `parsing` and `yaml_reader`, and for a document in several files, `bundling` and
`files`. `schemas` uses `merging`, `subtypes` and `keywords`.
"""
