"""Signing in with OAuth, as a person or as a program.

`signin` decides when a token is renewed, and `oauth` and `programs` say how to get one. They use
`discovery` to find the issuer, `endpoints` to talk to it, and `stores` to keep the tokens.
"""
