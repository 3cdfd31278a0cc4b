"""`python -m kernelrs`"""

import sys

from kernelrs.cli import program

if __name__ == "__main__":
    sys.exit(program())
