"""Serves the operations of an OpenAPI document as tools.

`source.Api` puts the other modules together.

At the start, `loading` reads a `Document`. `routes` names its operations and chooses among them,
and `servers` says where each goes. `operations`, with `parameters`, `media` and `schemas`,
describes each as a `tool`, and `skips` reports the rest.

For a call, `requests` writes the HTTP request: its parameters with `styles` and `paths`, and its
body with `bodies`, `forms`, `content` and `xml_writer`. One of the `senders` delivers it, and
`results` converts the response, with the help of `masking` and `selecting`.

`loading` uses `parsing` and `yaml_reader`, and for a document in several files, `bundling` and
`files`. `schemas` uses `merging`, `subtypes` and `keywords`.
"""
