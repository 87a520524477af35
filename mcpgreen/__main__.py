"""`python -m mcpgreen`."""

import os
import sys

from mcpgreen.cli.main import main

# A file here named like a standard module would shadow it before gevent has loaded. The working
# directory goes back on the path when the target is imported.
if sys.path and sys.path[0] == os.getcwd():
    del sys.path[0]
sys.exit(main())
