"""FastMCP's `from_openapi`. The arguments are a document, the API's URL and a token."""

import json
import sys
from pathlib import Path

import httpx2
from fastmcp import FastMCP

document, url, token = sys.argv[1:]
client = httpx2.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {token}"})
FastMCP.from_openapi(json.loads(Path(document).read_bytes()), client).run(show_banner=False)
