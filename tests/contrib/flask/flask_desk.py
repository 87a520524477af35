"""A Flask app with caches, hooks that change the user, and a view that defeats flasgger."""

import flasgger
import flask
import flask_caching
import flask_login
from flask_login import current_user

from mcpgreen import Server

app = flask.Flask(__name__)
app.config.update(SECRET_KEY="only for tests", CACHE_TYPE="SimpleCache")
cache = flask_caching.Cache(app)
logins = flask_login.LoginManager(app)
flasgger.Swagger(app)
pages = flask.Blueprint("pages", __name__)
done = []


class User(flask_login.UserMixin):
    def __init__(self, id, scopes=()):
        self.id, self.scopes = id, scopes


logins.user_loader(User)


def verify(token):
    """A token is a user's name, and then any scopes, each after a colon."""
    name, *scopes = token.removeprefix("sso-").split(":")
    return User(name, scopes)


@logins.request_loader
def user_of_the_token(request):
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    return verify(token) if token and not token.startswith("sso-") else None


def who(case):
    return {"user": current_user.get_id() or "visitor"}


def by_cookie(case):
    request = flask.request
    key = f"{case} {request.cookies.get('session')} {request.headers.get('Authorization')}"
    cache.add(key, who(case))
    return cache.get(key)


def whole_response(case):
    cache.add(flask.request.path, flask.jsonify(who(case)))
    return cache.get(flask.request.path) or who(case)


def write(case):
    done.append(case)
    return {"done": len(done)}


@pages.before_request
def meddle():
    if flask.request.path.endswith("/sign_out"):
        flask_login.logout_user()
    if flask.request.path.endswith("/swap"):
        flask_login.login_user(User("bob"))


for view in (who, by_cookie, whole_response, write):
    view.__doc__ = "A page.\n---\nresponses: {200: {description: It}}"
for name, view in {
    "plain": who,
    "cached": cache.cached()(who),
    "by_query": cache.cached(query_string=True)(who),
    "memoized": cache.memoize()(who),
    "by_cookie": by_cookie,
    "whole_response": whole_response,
}.items():
    pages.add_url_rule(f"/{name}/<case>", name, view)
pages.add_url_rule("/write/<case>", "write", write, methods=["DELETE"])
app.register_blueprint(pages)


@app.route("/odd/<int:number>")
def odd(number):
    """A page.
    ---
    responses: {200: [
    """


server = Server("desk")
server.tool(lambda: len(done), name="done")


@server.tool
def browse(path: str):
    with app.app_context():
        return app.test_client().get(path).json
