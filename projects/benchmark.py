"""The same as `imfa benchmark`."""

import sys

from imfa.cli import main

if __name__ == "__main__":
    main(["benchmark", *sys.argv[1:]])
