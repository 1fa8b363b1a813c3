#!/usr/bin/env python
"""The same as `mmssl train`."""

import sys

from mmssl.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
