"""Reading users' code: its instructions, and whether it is theirs or a library's."""

import dis
import os
import site
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Its own, and those of the functions that it defines."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


@cache
def is_installed(path: str) -> bool:
    """Whether a source file is that of a library, this one included."""
    own = f"{Path(__file__).parents[1]}{os.sep}"
    folders = own, sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()
    return path.startswith((*folders, "<frozen"))
