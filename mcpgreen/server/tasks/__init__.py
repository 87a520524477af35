"""The tasks extension: calls that go on after their request has been answered.

extension.py  The `tasks/*` methods, the tools for hosts that lack them, and how a task begins
running.py    A task in the process that runs it
stored.py     A task as a request sees it, in any process
manager.py    All the tasks of one process, and the writing of them to the store
watching.py   Waking the requests that wait for a task's end or question
taskdata.py   The JSON that is stored for a task
jobs.py       Waiting for a task's work where another system, such as Celery, does it as a *job*
"""
