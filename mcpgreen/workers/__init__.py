"""`process=True`: runs a tool in a worker process.

In the server:

    remote.py       one call of a tool in a worker. Start here.
    pool.py         the workers of one running server
    process.py      one worker and its pipes
    origins.py      where a tool was registered, and whether a worker can get its function

In both processes:

    wire.py         every message between them
    plans.py        the description from which a worker finds or makes a server and a tool
    references.py   pickles that name the program's functions and globals
    exceptions.py   copies an exception
    variables.py    copies what middleware has set

`child/` is what only the worker runs.
"""
