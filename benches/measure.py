"""Time and peak memory of a whole process."""

import os
import platform
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int
    stdout: str


def process(*command: str | Path, cwd: Path) -> Cost:
    """Linux starts a child's peak at its parent's size, so call this from a small process."""
    started = time.perf_counter()
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, text=True) as child:
        stdout = child.stdout.read() if child.stdout else ""
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != 0:
        raise subprocess.CalledProcessError(child.returncode, command)
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - started, usage.ru_maxrss * unit, stdout)


def duckdb(statement: str, cwd: Path) -> Cost:
    """Runs one statement in a fresh Python, and prints its first row."""
    script = (
        "import duckdb, sys; duckdb.execute('set enable_progress_bar = false'); "
        "print(*duckdb.execute(sys.argv[1]).fetchone(), sep=',')"
    )
    return process(sys.executable, "-c", script, statement, cwd=cwd)


def verdict(target: str, is_met: bool) -> bool:
    print(f"{'met' if is_met else 'MISSED'}: {target}")
    return is_met


def hardware() -> str:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {memory >> 30} GiB"
