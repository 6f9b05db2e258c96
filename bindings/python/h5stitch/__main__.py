"""The h5stitch command."""

import signal
import sys

from . import _native
from ._calls import program


def main() -> int:
    # The command handles Ctrl-C itself, and Python's handler would add a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["h5stitch", *sys.argv[1:]], program())


if __name__ == "__main__":
    sys.exit(main())
