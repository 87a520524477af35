"""`python -m mcpgreen`, which is the same as the `mcpgreen` command."""

import os
import sys

from mcpgreen.cli.main import main

# A file in the working directory named like a standard module would shadow it before gevent has
# loaded. That directory goes back on the path when the target is imported.
if sys.path and sys.path[0] == os.getcwd():
    del sys.path[0]
sys.exit(main())
