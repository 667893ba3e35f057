"""Programs that use `keeping_float_mode`, each in a new process, against exact bit patterns."""

import random
import subprocess
import sys
from pathlib import Path

import workaround

RELEASES = [
    "broken",
    "fixed",
    {"requirements": ["gevent==20.6.0"], "python": "3.8", "as_of": "2020-06-07"},
]
START = """
import struct, sys
sys.path.insert(0, sys.argv[1])
from workaround import keeping_float_mode

def correct():
    half = sys.float_info.min / 2
    return struct.pack("<dd", half, half * 2) == struct.pack("<QQ", 1 << 51, 1 << 52)
"""
USES = [
    "import gevent.monkey; gevent.monkey.patch_all()",
    "import gevent.queue; gevent.queue.Queue().put(1)",
    "import gevent.local; gevent.local.local()",
    "import gevent.event, gevent.lock; gevent.lock.Semaphore().acquire()",
    "import gevent.pool; assert all(gevent.pool.Pool(2).imap(lambda _: correct(), range(3)))",
    "import gevent.resolver.cares",
    "import gevent; gevent.sleep(0); assert gevent.spawn(correct).get()",
    "import gevent; assert gevent.get_hub().threadpool.apply(correct)",
]


def run(*lines):
    code = "\n".join([START, *lines])
    command = [sys.executable, "-B", "-c", code, str(Path(workaround.__file__).parent)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"{code}\n{done.stderr}"


def test_patch_all_after_the_block():
    run("with keeping_float_mode(): import gevent", USES[0], "assert correct()")


def test_any_use_inside_or_after_the_block():
    rng = random.Random(0)
    for _ in range(8):
        uses = [f"{use}; assert correct()" for use in rng.sample(USES, len(USES))]
        inside = rng.randint(0, 3)
        block = "; ".join(["import gevent", *uses[:inside]])
        run(f"with keeping_float_mode(): {block}", *uses[inside:])


def test_a_thread_that_starts_inside_the_block():
    run(
        "from concurrent.futures import ThreadPoolExecutor",
        "with keeping_float_mode(), ThreadPoolExecutor(1) as pool:",
        "    import gevent",
        "    assert pool.submit(correct).result()",
    )


def test_nested_blocks_errors_and_other_changes_of_the_mode():
    run(
        "import ctypes",
        "libm = ctypes.CDLL('libm.so.6')",
        "libm.fesetround(0x800)",
        "try:",
        "    with keeping_float_mode(), keeping_float_mode():",
        "        import gevent",
        "        libm.fesetround(0x400)",
        "        raise KeyError",
        "except KeyError:",
        "    assert correct() and libm.fegetround() == 0x800",
        "else:",
        "    sys.exit('the error was lost')",
    )


def test_a_block_that_comes_too_late_is_right_or_refuses():
    run(
        "import gevent",
        "try:",
        "    with keeping_float_mode(): import gevent.queue",
        "except ValueError:",
        "    assert not correct()",
        "else:",
        "    assert correct()",
    )


def test_without_gevent():
    run(
        "sys.path = [folder for folder in sys.path if 'site-packages' not in folder]",
        "with keeping_float_mode(): import json",
        "assert correct()",
    )
