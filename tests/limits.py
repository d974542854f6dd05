"""Runs a function under limits on memory, processor time and file size."""

import multiprocessing
import resource
from pathlib import Path


def capped(function, *, megabytes=400, cpu_seconds=20, file_bytes=None):
    """Call `function()` in a forked process, and return its result or raise its exception.

    The function may use `megabytes` of address space beyond this process's, and gets a MemoryError
    past that. A write past `file_bytes` in any file fails, as on a full disk.
    """
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def child():
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        limits = {
            resource.RLIMIT_AS: in_use + (megabytes << 20),
            resource.RLIMIT_CPU: cpu_seconds,
            resource.RLIMIT_FSIZE: file_bytes,
        }
        for kind, limit in limits.items():
            if limit is not None:
                resource.setrlimit(kind, (limit, limit))
        try:
            writer.send((function(), None))
        except Exception as error:
            writer.send((None, error))

    process = context.Process(target=child)
    process.start()
    writer.close()
    try:
        value, error = reader.recv()
    except EOFError:
        process.join()
        raise AssertionError(f"the process ended with status {process.exitcode}") from None
    process.join()
    if error is not None:
        raise error
    return value
