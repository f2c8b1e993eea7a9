"""`python -m memcreep`"""

import os
import signal
import sys

from memcreep import _cli

if __name__ == "__main__":
    # Python ignores these, and the job would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execv(_cli.path(), ["memcreep", *sys.argv[1:]])
    except OSError as error:
        print(f"memcreep: {error}", file=sys.stderr)
        sys.exit(2)
