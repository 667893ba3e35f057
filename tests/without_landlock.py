"""Run a command as on a kernel that has no Landlock. Usage: without_landlock.py COMMAND..."""

import ctypes
import errno
import os
import struct
import sys

LOAD_NUMBER, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
CREATE_RULESET, FAIL, ALLOW = 444, 0x50000 | errno.ENOSYS, 0x7FFF0000
NO_NEW_PRIVS, SET_SECCOMP, FILTER = 38, 22, 2

if sys.platform == "linux":
    steps = [(LOAD_NUMBER, 0, 0, 0), (JUMP_IF_EQUAL, 0, 1, CREATE_RULESET)]
    steps += [(RETURN, 0, 0, FAIL), (RETURN, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None)
    assert not libc.prctl(NO_NEW_PRIVS, 1, 0, 0, 0)
    assert not libc.prctl(SET_SECCOMP, FILTER, program, 0, 0)
os.execv(sys.argv[1], sys.argv[1:])
