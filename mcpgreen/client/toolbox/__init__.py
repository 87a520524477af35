"""Offers a client's tools to a model, in the shapes that OpenAI's and Anthropic's APIs take.

`toolbox` is the public class, and `apis` knows each API's messages. The names and schemas are
fitted by `schema/portability/`.
"""
