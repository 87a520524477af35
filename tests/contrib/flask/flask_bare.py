"""An app with Flask-Login and no database, though SQLAlchemy is imported."""

import flask
import flask_login
import sqlalchemy  # noqa: F401
from flask_login import current_user

MESSAGES = "{% for each in get_flashed_messages() %}<p class=flash>{{ each }}</p>{% endfor %}"
TOKEN = "{% if csrf_token %}<input type=hidden name=csrf_token value={{ csrf_token() }}>{% endif %}"


class User(flask_login.UserMixin):
    def __init__(self, name, scopes=()):
        self.id = name
        self.scopes = scopes


def verify(token):
    name, *scopes = token.split(".")
    return User(name, scopes)


def page(body, **values):
    html = f"<!doctype html><title>Depot</title>{MESSAGES}<main>{body}</main>"
    return flask.render_template_string(html, **values)


def add_desk(app, load_user):
    app.secret_key = "only for tests"
    logins = flask_login.LoginManager(app)
    logins.user_loader(load_user)
    logins.login_view = "login"
    logins.session_protection = "strong"

    @app.before_request
    def sign_out_the_idle():
        if "idle" in flask.session:
            flask_login.logout_user()
            return flask.redirect("/login") if flask.session["idle"] == "redirect" else None

    @app.route("/login", methods=["GET", "POST"])
    def login():
        form = flask.request.form
        if form.get("password") == "a-passphrase":
            flask_login.login_user(load_user(form["name"]))
            flask.session["note"] = "that you have signed in"
            return flask.redirect("/staff/")
        return page(
            f"<form method=post>{TOKEN}<input name=name><input name=password type=password>"
        )

    @app.route("/staff/", methods=["GET", "POST"])
    @flask_login.login_required
    def desk():
        if flask.request.method == "POST":
            flask.session["note"] = flask.request.form["note"]
            flask.flash(f"Noted {flask.session['note']}.")
            return flask.redirect("/staff/")
        if "idle" in flask.request.args:
            flask.session["idle"] = flask.request.args["idle"]
        body = f"""<p>Hello {current_user.id}. Your note is {flask.session.get("note", "empty")}.
            <form method=post>{TOKEN}<input name=note><button>Keep</button></form>
            <a href="/staff/do/orm">Add a catalog</a>"""
        return page(body)

    @app.route("/staff/tokenless", methods=["GET", "POST"])
    def tokenless():
        return page("<form method=post><input name=note></form>")

    @app.route("/staff/abmelden")
    def logout():
        flask_login.logout_user()
        return "Gone."

    @app.route("/staff/crash")
    def crash():
        raise KeyError("no")

    @app.route("/api/wages")
    def wages():
        return {"ann": 7}


app = flask.Flask(__name__)
add_desk(app, User)
