"""Train an agent on source graphs: the same as `alenv train`."""

import sys

from alenv.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
