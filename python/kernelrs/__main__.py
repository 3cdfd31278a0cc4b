"""`python -m kernelrs`"""

import sys

from kernelrs.cli import main

if __name__ == "__main__":
    sys.exit(main())
