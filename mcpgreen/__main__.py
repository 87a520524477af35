"""`python -m mcpgreen`."""

import sys

from mcpgreen.cli.main import main

sys.exit(main())
