"""A real Redis on loopback, which can be stopped and started again."""

import subprocess
import tempfile

import redis

from tests.support import eventually, program
from tests.support.proxies import free_port


class Redis:
    """If it `persists`, every write is on disk before it is acknowledged."""

    def __init__(self, *flags, persists=False):
        server = program("redis-server")
        self._folder = tempfile.TemporaryDirectory()
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self._command = [server, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._command += ["--dir", self._folder.name, *flags]
        if persists:
            self._command += ["--appendonly", "yes", "--appendfsync", "always"]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        eventually(self._answers)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, "redis-server did not start."
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.RedisError:
            return False

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self.client.close()
        self._folder.cleanup()
