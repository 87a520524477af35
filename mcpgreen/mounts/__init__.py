"""Offers another server's tools, resources and prompts as this server's own.

The server that mounts is the gateway, and each mounted one is an upstream.

    servers     A mounted Server, which runs in the gateway's own calls
    clients     All mounted Clients, as one Source, which finds the upstream for a name
    upstream    One mounted Client, with its lists
    relay       One request to it
    sharing     Which upstreams a gateway's users may share
"""
