"""Offers a client's tools to a model, in the shapes that OpenAI's and Anthropic's APIs take.

`toolbox` is the public class, `apis` knows each API's messages, and `schemas` fits the schemas.
"""
