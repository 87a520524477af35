"""A Flask site with a database and sign-in, which knows nothing of MCP."""

import inspect
import io
import os

import flask
import flask_login
from flask.views import MethodView
from flask_sqlalchemy import SQLAlchemy

app = flask.Flask("site")
app.config.update(
    SECRET_KEY="example",
    SQLALCHEMY_DATABASE_URI=f"sqlite:///{os.getcwd()}/site.db",
    TRUSTED_HOSTS=["shop.example"],
)
db = SQLAlchemy(app)
logins = flask_login.LoginManager(app)
logins.login_view = "login"
logins.user_loader(lambda key: None)
staff, api = flask.Blueprint("staff", __name__), flask.Blueprint("api", __name__)
files = []


class Order(db.Model):
    id = db.Column(db.Integer, primary_key=True)


class OutOfStock(Exception):
    pass


@app.before_request
def prepare():
    flask.g.shop = "main"


@app.teardown_request
def tidy(error):
    assert flask.g.shop


@app.errorhandler(OutOfStock)
def explain_stock(error):
    return {"error": f"{error} is sold out at {flask.g.shop}"}, 409


@app.errorhandler(ZeroDivisionError)
def explain_crash(error):
    return "secret", 500


@app.errorhandler(PermissionError)
def explain_badly(error):
    raise RuntimeError("secret")


@api.errorhandler(410)
def explain_gone(error):
    return "The api says: gone.", 410


@staff.before_request
def guard():
    return flask.redirect("/login/")


@app.route("/login/")
def login():
    return "Sign in."


@app.route("/status/<int:status>")
def with_status(status: int):
    return {"status": status}, status, {"Location": "/there"}


@app.route("/headers")
def with_headers():
    return '{"a": 1}', {"Content-Type": "application/json"}


@app.route("/account")
@flask_login.login_required
def account():
    return "secret"


@staff.route("/staff")
def payroll():
    return "secret"


@api.route("/api/<name>")
def api_view(name: str):
    if name == "gone":
        flask.abort(410)
    return f"{flask.request.path} is {flask.url_for('.api_view', name=name)}", 403


class Items(MethodView):
    def get(self):
        return {"error": "forbidden"}, 403


app.add_url_rule("/items", view_func=Items.as_view("items"))
app.register_blueprint(staff)
app.register_blueprint(api)
with app.app_context():
    db.create_all()
items_method, items_view = Items().get, app.view_functions["items"]


def pair():
    return {"error": "forbidden"}, 403


def anonymous():
    flask.session["seen"] = flask.session.get("seen", 0) + 1
    user = flask_login.current_user
    return [flask.url_for("login"), user.is_anonymous, flask.request.method, flask.session["seen"]]


@app.route("/order")
def order(ending: str):
    db.session.add(Order())
    db.session.flush()
    if ending == "missing":
        Order.query.filter_by(id=999).first_or_404("There is no such order.")
    if ending == "argument":
        return flask.request.args["secret"]
    if ending.isdecimal():
        flask.abort(int(ending), "secret" if ending >= "500" else None)
    if ending == "response":
        flask.abort(flask.make_response({"error": "No."}, 422))
    errors = {"stock": OutOfStock("Tea"), "crash": ZeroDivisionError(), "worse": PermissionError()}
    raise errors.get(ending, RuntimeError("secret"))


def orders():
    return Order.query.count()


def download(name: str):
    files.append(io.BytesIO(b"a,b"))
    has_download_name = "download_name" in inspect.signature(flask.send_file).parameters
    keyword = "download_name" if has_download_name else "attachment_filename"
    return flask.send_file(files[-1], **{keyword: name})


def files_closed():
    return [each.closed for each in files]


@app.route("/stream")
def stream():
    return flask.Response(flask.stream_with_context(flask.g.shop for _ in "ab"))


__all__ = [
    "account",
    "anonymous",
    "api_view",
    "download",
    "files_closed",
    "items_method",
    "items_view",
    "order",
    "orders",
    "pair",
    "payroll",
    "stream",
    "with_headers",
    "with_status",
]
