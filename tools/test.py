#!/usr/bin/env python
"""The same as `mmssl test`."""

import sys

from mmssl.cli.main import main

if __name__ == "__main__":
    main(["test", *sys.argv[1:]])
