"""What every long-running process in a test needs."""


class Daemon:
    """A subclass sets ``process`` and ``log``. Leaving its block kills it."""

    process = None

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log.read_text()
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
