"""Lets several processes that share a Redis act as one server. See docs/redis-format.md.

joining.py     Makes a running server a node, by putting the parts below in its state
redis.py       The store, and its channels
redis_version.py  Refuses a server that is too old
refusals.py    What Redis means when it refuses a command
node.py        The messages between nodes, and which nodes are alive
broadcasts.py  Notifications that belong to no request
sessions.py    Handshake-era sessions
retries.py     A stateless client's answers to the questions of a call at another node
"""
