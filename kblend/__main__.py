"""The entry point of the `kblend` process."""

import gc
import os


def run_command_line() -> None:
    """Run the command in `sys.argv`, with process-wide settings that a library must not change."""
    # OpenBLAS's idle threads busy-wait for 2**26 cycles by default, on the cores that read the files.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    from kblend.cli import main

    try:
        main(prog_name="kblend")
    finally:
        # The interpreter would otherwise traverse every object at exit.
        gc.freeze()


if __name__ == "__main__":
    run_command_line()
