"""Measure the time and memory of a call or a whole process."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from dataclasses import dataclass

KBLEND_COMMAND = [sys.executable, "-m", "kblend"]
# A child process inherits its parent's peak memory, so a small process launches the measured one.
LAUNCHER_SCRIPT = """
import os, subprocess, sys, time
start_time = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
open(sys.argv[1], "w").write(f"{time.perf_counter() - start_time} {usage.ru_maxrss} {usage.ru_utime + usage.ru_stime}")
sys.exit(os.waitstatus_to_exitcode(status))
"""
# Repetition stops after this total time, because long runs vary little.
TIME_BUDGET_SECONDS = 12


@dataclass
class Measurement:
    seconds: float
    gigabytes: float
    result: object
    cpu_seconds: float = float("nan")


def _select_fastest_run(run_once, max_runs):
    runs = [run_once()]
    while len(runs) < max_runs and sum(run.seconds for run in runs) < TIME_BUDGET_SECONDS:
        runs.append(run_once())
    return min(runs, key=lambda run: run.seconds)


def time_call(function, max_runs=5, measure_memory=True):
    """Return the fastest run of `function`. Memory is its peak allocation, measured in a separate run."""

    def run_once():
        start_time = time.perf_counter()
        result = function()
        return Measurement(time.perf_counter() - start_time, float("nan"), result)

    fastest_run = _select_fastest_run(run_once, max_runs)
    if measure_memory:
        tracemalloc.start()
        function()
        fastest_run.gigabytes = tracemalloc.get_traced_memory()[1] / 1e9
        tracemalloc.stop()
    return fastest_run


def time_process(command, working_directory, max_runs=3, environment=None):
    """Return the fastest run of `command`. Memory is its peak resident size, and the result is its stdout.

    kblend's cache is disabled unless `environment` enables it. Bytecode is cached, as in an installed package.
    """
    variables = os.environ | {"KBLEND_NO_CACHE": "1", "PYTHONDONTWRITEBYTECODE": ""} | (environment or {})

    def run_once():
        with tempfile.NamedTemporaryFile("r") as usage_file:
            process = subprocess.run(
                [sys.executable, "-c", LAUNCHER_SCRIPT, usage_file.name, *map(str, command)],
                cwd=working_directory,
                env=variables,
                capture_output=True,
                text=True,
            )
            if process.returncode:
                raise RuntimeError(f"{command} exited with status {process.returncode}: {process.stderr}")
            seconds, max_rss, cpu_seconds = map(float, usage_file.read().split())
        rss_unit_bytes = 1 if os.uname().sysname == "Darwin" else 1024
        return Measurement(seconds, max_rss * rss_unit_bytes / 1e9, process.stdout, cpu_seconds)

    return _select_fastest_run(run_once, max_runs)
