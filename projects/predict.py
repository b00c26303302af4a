"""The same as `imfa predict`."""

import sys

from imfa.cli import main

if __name__ == "__main__":
    main(["predict", *sys.argv[1:]])
