"""The wire format, which the client and the server share. No I/O and no gevent.

`codec` and `messages` read and write frames. `record` is the base of the types in `content`,
`listings`, `questions` and `results`. `revisions` says what each revision has, and `downgrade`
removes the rest from what we send.
"""
