"""A Flask view that calls an MCP server. Run it with: gunicorn --chdir examples flask_view:app"""

import sys
from pathlib import Path

from flask import Flask

from mcpgreen import Client, MCPError, ToolError

app = Flask(__name__)

# One client for the whole application. Each worker starts its own server on first use, shares it
# among its threads or greenlets, and starts it again if it dies.
billing = Client.stdio(
    sys.executable,
    ["-m", "mcpgreen", "serve", Path(__file__).with_name("billing.py")],
    name="billing",
    timeout=10,
)


@app.route("/balance/<account>")
def balance(account):
    try:
        result = billing.call_tool("balance", {"account": account}).raise_for_error()
    except ToolError as error:
        return {"error": str(error)}, 404
    except MCPError:
        app.logger.exception("The billing server failed.")
        return {"error": "Billing is unavailable."}, 503
    return {"account": account, "owes": result.text}
