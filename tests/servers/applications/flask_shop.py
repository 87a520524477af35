"""A small Flask app with Flask-Login. $GENERATOR says what describes its API."""

import os

import flask
import flask_login
import marshmallow
from flask_login import current_user, login_required

app = flask.Flask(__name__)
app.config.update(SECRET_KEY="only for tests", TRUSTED_HOSTS=["shop.example.com"])
app.config.update(API_TITLE="Shop", API_VERSION="1", OPENAPI_VERSION="3.0.3")
logins = flask_login.LoginManager(app)
ORDERS = {"ann": ["ann's hat"], "bob": ["bob's hat"], "gone": []}


class User(flask_login.UserMixin):
    def __init__(self, id):
        self.id = id

    @property
    def is_active(self):
        return self.id != "gone"


@logins.user_loader
def user_of(id):
    return User(id) if id in ORDERS else None


def verify(token):
    """The app's own tokens are a name, or a name and "-reads". It knows nothing of "sso-"."""
    return user_of(token.removeprefix("sso-").removesuffix("-reads"))


@logins.request_loader
def user_of_the_token(request):
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if token.endswith("-reads") and request.method != "GET":
        return None
    return user_of(token.removesuffix("-reads"))


def as_it_is(user):
    return user


@app.teardown_appcontext
def note_a_crash(error):
    if isinstance(error, ValueError):
        ORDERS["ann"].append(type(error).__name__)


class New(marshmallow.Schema):
    item = marshmallow.fields.String(required=True)


@login_required
def orders():
    """List orders.
    ---
    responses: {200: {description: Yours}}
    """
    return flask.jsonify(ORDERS[current_user.id])


@login_required
def order(number):
    """Get an order.
    ---
    parameters: [{name: number, in: path, type: string, required: true}]
    responses: {200: {description: One}}
    """
    own = ORDERS[current_user.id]
    return {"item": own[int(number)]} if int(number) < len(own) else flask.abort(404, "No such hat")


@login_required
def create(*parsed):
    """Add an order.
    ---
    parameters: [{name: new, in: body, schema: {properties: {item: {type: string}}}}]
    responses: {201: {description: Made}}
    """
    ORDERS[current_user.id].append(flask.request.json["item"])
    return "", 204


app.add_url_rule("/orders/everything", "hidden", lambda: "hunter2")
if os.environ["GENERATOR"] == "smorest":
    import flask_smorest

    routes = flask_smorest.Blueprint("orders", __name__)
    create = routes.arguments(New)(create)
else:
    import flasgger

    routes = app
    flasgger.Swagger(app)
routes.route("/orders")(orders)
routes.route("/orders/<number>")(order)
routes.route("/orders", methods=["POST"])(create)
if routes is not app:
    flask_smorest.Api(app).register_blueprint(routes)
