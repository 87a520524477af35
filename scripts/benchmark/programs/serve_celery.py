"""A Celery task as a tool, on the Redis at $BENCH_REDIS. Run as a program, it is the worker."""

import os

import workload
from celery import Celery

app = Celery("bench", broker=os.environ["BENCH_REDIS"], backend=os.environ["BENCH_REDIS"])
app.task(workload.nap, name="nap")

if __name__ == "__main__":
    app.worker_main(["worker", "--pool=threads", "--concurrency=8", "--without-mingle"])
else:
    from mcpgreen import Server
    from mcpgreen.contrib.celery import expose

    server = Server("bench")
    expose(server, app, ["nap"])
