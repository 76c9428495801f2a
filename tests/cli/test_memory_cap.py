"""However a command meets `ulimit`'s cap on memory, it ends, and says why."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")

CAPPED = """
import itertools, mmap, os, resource, sys
from starnet.cli import main, memory_cap

def spin():  # as OpenBLAS does: at the cap, in native code, holding the interpreter's lock
    held = []
    try:
        while True:
            held.append(mmap.mmap(-1, 2**24, mmap.MAP_PRIVATE))
    except OSError:
        any(itertools.repeat(False))

def fail_when_full():
    main.held = mmap.mmap(-1, 100_000_000)
    return 1

memory_cap._STUCK_SECONDS = 1
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(getattr(resource, sys.argv[1]), (200_000_000,) * 2)
main.main = lambda: eval(sys.argv[2])
main.console()
"""


def ending(spawn, limit, action):
    process = spawn("", "-c", CAPPED, limit, action)
    errors = process.communicate(timeout=120)[1]
    return process.returncode, errors


@pytest.mark.parametrize(
    ("limit", "action", "option"),
    [
        ("RLIMIT_AS", "spin()", "-v"),
        ("RLIMIT_DATA", "spin()", "-d"),
        ("RLIMIT_AS", "fail_when_full()", "-v"),
        ("RLIMIT_AS", "os.abort()", "-v"),
        ("RLIMIT_AS", "__import__('torch')", "-v"),
    ],
)
def test_it_names_the_cap(spawn, limit, action, option):
    code, errors = ending(spawn, limit, action)
    assert code != 0
    assert f"capped at 0.20 GB (ulimit {option})" in errors
    assert "Traceback" not in errors


def test_a_command_that_fits_ends_as_ever(spawn):
    assert ending(spawn, "RLIMIT_AS", "1") == (1, "")
