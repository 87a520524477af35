"""An authorization server whose every answer a test can change, and MCP servers that trust it."""

import base64
import contextlib
import hashlib
import json
import queue
import secrets
from types import SimpleNamespace
from urllib.parse import unquote, urlencode

from flask import Request
from werkzeug import Response
from werkzeug.serving import WSGIRequestHandler, make_server

from mcpgreen import Context, Principal, Server
from tests.support import PATIENCE, serve_in_a_thread
from tests.support.web import plain_server

READ, WRITE = "notes:read", "notes:write"
RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
ISSUER_METADATA = "/.well-known/oauth-authorization-server"


def reply(status=200, headers=None, **document):
    return Response(json.dumps(document), status, headers, content_type="application/json")


class _Quiet(WSGIRequestHandler):
    def log(self, *arguments):
        pass


class Web:
    """A site on loopback. It keeps the requests, and `routes` answer first, by their path."""

    def __init__(self, tls=None):
        self.seen, self.routes = [], {}
        self._server = make_server(
            "127.0.0.1", 0, self._app, threaded=True, request_handler=_Quiet, ssl_context=tls
        )
        self.root = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"
        serve_in_a_thread(self._server)

    def close(self):
        self._server.shutdown()

    def sent_to(self, path):
        return [request for request in self.seen if request.path == path]

    def respond(self, request):
        return Response("Not found", 404)

    def _app(self, environ, start_response):
        request = Request(environ)
        if request.mimetype == "application/x-www-form-urlencoded":
            request.get_data(parse_form_data=False)
            request.form.to_dict()
        self.seen.append(request)
        route = self.routes.get(request.path)
        response = route(request) if route else None
        return (self.respond(request) if response is None else response)(environ, start_response)


class Issuer(Web):
    """Checks PKCE and secrets, and takes a code or a refresh token once."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.metadata = {
            "issuer": self.root,
            "authorization_endpoint": f"{self.root}/authorize",
            "token_endpoint": f"{self.root}/token",
            "registration_endpoint": f"{self.root}/register",
            "revocation_endpoint": f"{self.root}/revoke",
            "code_challenge_methods_supported": ["S256"],
            "authorization_response_iss_parameter_supported": True,
            "token_endpoint_auth_methods_supported": ["none", "client_secret_basic"],
        }
        self.clients = {"known": "known secret/+1", "public": None}
        self.lifetime, self.withheld, self.registered = 3600, set(), []
        self.codes, self.access, self.refresh = {}, {}, {}
        # Every secret that it has made or been shown.
        self.secrets = {self.clients["known"]}

    def forms(self, grant_type):
        forms = [request.form for request in self.sent_to("/token")]
        return [form for form in forms if form["grant_type"].endswith(grant_type)]

    def expire(self):
        """Stop taking the access tokens, though the client thinks them good."""
        self.access.clear()

    def respond(self, request):
        if request.path == ISSUER_METADATA:
            return reply(**self.metadata)
        handler = getattr(self, "_" + request.path.replace("/", "do_"), super().respond)
        return handler(request)

    def _new(self, table, value):
        self.secrets.add(secret := secrets.token_urlsafe(18))
        table[secret] = value
        return secret

    def _do_register(self, request):
        self.registered.append(request.json)
        client_id = f"client-{len(self.registered)}"
        is_public = request.json["token_endpoint_auth_method"] == "none"
        self.clients[client_id] = secret = None if is_public else self._new({}, None)
        return reply(201, client_id=client_id, client_secret=secret)

    def _do_authorize(self, request):
        asked = request.args
        if request.method == "GET":
            form = f'<form method="post" action="{request.full_path}">'
            return Response(form + '<input name="prompt" value="login">')
        back = {"state": asked["state"], "iss": self.root}
        if (user := request.form["login"]) == "unwilling":
            back.update(error="access_denied", error_description="They said no")
        else:
            back["code"] = self._new(self.codes, {**asked.to_dict(), "user": user})
        return Response(
            status=303, headers={"Location": f"{asked['redirect_uri']}?{urlencode(back)}"}
        )

    def _client_of(self, request):
        form, basic = request.form, request.authorization
        name, secret = form.get("client_id", "public"), form.get("client_secret")
        if basic:
            name, secret = unquote(basic.username), unquote(basic.password)
        return name if self.clients.get(name, "") == secret else None

    def _do_token(self, request):
        form, kind = request.form, request.form["grant_type"].rpartition(":")[2]
        if (client := self._client_of(request)) is None:
            return reply(401, error="invalid_client")
        if kind == "authorization_code":
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            proof = base64.urlsafe_b64encode(digest).decode().rstrip("=")
            grant = self.codes.pop(form["code"], {})
            same = {"code_challenge": proof, "redirect_uri": form["redirect_uri"]}
            grant = grant if same.items() <= grant.items() else {}
        elif kind == "refresh_token":
            grant = self.refresh.pop(form["refresh_token"], {})
        else:
            grant = {**form.to_dict(), "client_id": client, "user": form.get("assertion", client)}
        if (grant.get("client_id"), grant.get("resource")) != (client, form["resource"]):
            return reply(400, error="invalid_grant")
        scopes = tuple(set(grant.get("scope", "").split()) - self.withheld)
        return reply(
            access_token=self._new(
                self.access, (Principal(grant["user"], scopes), grant["resource"])
            ),
            refresh_token=self._new(self.refresh, grant),
            token_type="Bearer",
            expires_in=self.lifetime,
        )

    def _do_revoke(self, request):
        if self._client_of(request) is None:
            return reply(401, error="invalid_client")
        for table in (self.access, self.refresh):
            table.pop(request.form["token"], None)
        return reply()


class Notes(Web):
    """An mcpgreen server that needs READ, and WRITE for its tool `write`."""

    def __init__(self, issuer=None, verifier=None, tls=None):
        super().__init__(tls)
        self.url, self.issuer, self.written = f"{self.root}/mcp", issuer, []
        self.server = server = Server("notes")

        @server.tool
        def whoami(ctx: Context):
            return ctx.principal.subject

        @server.tool(scopes=[WRITE])
        def write(text: str = "a note"):
            self.written.append(text)
            return "written"

        @server.tool
        def confirm(ctx: Context):
            self.written.append("asked")
            schema = {"type": "object", "properties": {}}
            return f"{ctx.elicit('Sure?', schema).action} by {ctx.principal.subject}"

        @server.resource("notes://today")
        def today():
            return "nothing"

        self._mcp = server.wsgi_app(
            verify_token=verifier(self.url) if verifier else self._verify,
            required_scopes=[READ],
            authorization_servers=[issuer.root] if issuer else [],
            # A refusal that took longer would come in a stream, with no 403.
            keep_alive=2,
        )

    def respond(self, request):
        return self._mcp

    def describe(self, **changes):
        """Change the protected-resource metadata."""
        document = {"resource": self.url, "authorization_servers": [self.issuer.root], **changes}
        self.routes[f"{RESOURCE_METADATA}/mcp"] = lambda request: reply(**document)

    def move_to(self, issuer):
        self.issuer = issuer
        self.describe()

    def _verify(self, token):
        principal, resource = self.issuer.access.get(token, (None, None))
        return principal if resource == self.url else None


class OldNotes(Notes):
    """The same behind the HTTP+SSE transport of 2024, with `whoami` for every tool."""

    def __init__(self, issuer):
        super().__init__(issuer)
        self._streams = []
        self.describe()

    def close(self):
        for stream in self._streams:
            stream.put(None)
        super().close()

    def respond(self, request):
        if (request.method, request.path) == ("POST", "/mcp"):
            return Response(status=405)
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if (principal := self._verify(token)) is None:
            pointer = f'resource_metadata="{self.root}{RESOURCE_METADATA}/mcp"'
            return Response(status=401, headers={"WWW-Authenticate": f"Bearer {pointer}"})
        if request.method == "GET":
            self._streams.append(queue.Queue())
            return Response(self._events(len(self._streams) - 1), content_type="text/event-stream")
        status, _, body = plain_server(SimpleNamespace(message=request.json, command="POST"))
        if status == 200:
            content = json.dumps([{"type": "text", "text": principal.subject}])
            self._streams[int(request.args["n"])].put(body.decode().replace("[]", content))
        return Response(status=202)

    def _events(self, number):
        yield f"event: endpoint\ndata: /post?n={number}\n\n"
        with contextlib.suppress(queue.Empty):
            while frame := self._streams[number].get(timeout=PATIENCE):
                yield f"data: {frame}\n\n"


def whoami(client):
    return client.call_tool("whoami").text


def grant_in(path, url):
    return json.loads(path.read_text())["grants"][url]


def aged(text):
    """Return a stored document as it would be once its tokens had expired."""
    document = json.loads(text)
    for grant in document["grants"].values():
        grant["issued_at"] -= 7200
        grant["expires_at"] -= 7200
    return json.dumps(document)


def age(path):
    path.write_text(aged(path.read_text()))
