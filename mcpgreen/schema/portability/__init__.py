"""What hosts and model APIs accept in a tool's names and schemas.

They check a whole list at once, so one tool that they refuse costs a user all the others. OpenAPI
tools, mounts and the Toolbox are fitted here, and `mcpgreen check` reports from the same rules.

- `names`: the names of tools and of arguments.
- `faults`: each thing in a schema that is refused, with its remedy.
- `keywords`: the values and patterns that are accepted, and JSON Schema's older spellings.
- `top_level`: makes one plain object of the top of an input schema.
- `fitter`: rewrites every part of a schema, and notes the faults that it meets.
- `tools`: what the rest of the package calls.
- `strict`: the strict modes of OpenAI's and Anthropic's APIs.
"""
