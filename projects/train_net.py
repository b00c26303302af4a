"""The same as `imfa train`."""

import sys

from imfa.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
