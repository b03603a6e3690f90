"""Compare agents on target graphs: the same as `alenv evaluate`."""

import sys

from alenv.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
