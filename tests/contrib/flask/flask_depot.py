"""An app with Flask-Login, Flask-WTF, Flask-SQLAlchemy and Flask-Admin. $DEPOT is its database."""

import datetime
import gzip
import os

import flask
import flask_bare
import sqlalchemy as sa
from flask_admin import Admin
from flask_admin.contrib.sqla import ModelView
from flask_login import UserMixin, current_user
from flask_sqlalchemy import SQLAlchemy
from flask_wtf import CSRFProtect

app = flask.Flask(__name__)
app.config.update(SQLALCHEMY_DATABASE_URI=f"sqlite:///{os.environ['DEPOT']}", DEBUG=True)
app.config.update(SESSION_COOKIE_SECURE=True)
db = SQLAlchemy(app)
CSRFProtect(app)


class User(UserMixin, db.Model):
    id = sa.Column(sa.String, primary_key=True)
    last_seen = sa.Column(sa.DateTime)
    updated_at = sa.Column(sa.DateTime, onupdate=datetime.datetime.now)


class Carrier(db.Model):
    id = sa.Column(sa.Integer, primary_key=True)
    name = sa.Column(sa.String, nullable=False)
    api_key = sa.Column(sa.String)


class Catalog(db.Model):
    id = sa.Column(sa.Integer, primary_key=True)


class ApiToken(db.Model):
    id = sa.Column(sa.Integer, primary_key=True)
    note = sa.Column(sa.String)
    pin = sa.Column(sa.Boolean)


class WebSession(db.Model):
    id = sa.Column(sa.String, primary_key=True)
    data = sa.Column(sa.String)
    expiry = sa.Column(sa.DateTime)


class StoredSessions(flask.sessions.SecureCookieSessionInterface):
    """Keeps sessions in the database, as Flask-Session does."""

    def open_session(self, app, request):
        stored = db.session.get(WebSession, request.cookies.get("session", ""))
        session = self.session_class(self.serializer.loads(stored.data) if stored else {})
        session.key = stored.id if stored else os.urandom(16).hex()
        return session

    def save_session(self, app, session, response):
        with db.engine.begin() as connection:
            connection.execute(sa.delete(WebSession).filter_by(id=session.key))
            if session:
                data = self.serializer.dumps(dict(session))
                connection.execute(sa.insert(WebSession).values(id=session.key, data=data))
        response.set_cookie("session", session.key, secure=True)


class Carriers(ModelView):
    column_searchable_list = ["name"]
    column_filters = ["name", "api_key"]

    def is_accessible(self):
        return current_user.is_authenticated


app.session_interface = StoredSessions()
flask_bare.add_desk(app, lambda name: db.session.get(User, name))
Admin(app).add_view(Carriers(Carrier, db.session))


def bare():
    try:
        db.session.add(Catalog())
        db.session.commit()
    except BaseException:
        db.session.rollback()
        flask.flash("That has failed.")


def on_a_connection():
    with db.engine.begin() as connection:
        connection.exec_driver_sql("insert into catalog default values")


ACTS = {
    "orm": lambda: db.session.add(Catalog()),
    "many": lambda: db.session.add_all([Catalog(), Catalog()]),
    "core": lambda: db.session.execute(sa.insert(Catalog)),
    "text": lambda: db.session.execute(sa.text("INSERT INTO catalog DEFAULT VALUES")),
    "connection": on_a_connection,
    "bare": bare,
    "seen": lambda: setattr(current_user, "last_seen", datetime.datetime.now()),
}


@app.route("/staff/do/<act>")
def do(act):
    ACTS[act]()
    db.session.commit()
    return flask_bare.page("Done.")


@app.route("/staff/carrier")
def carrier():
    return flask_bare.page("{{ it.name }} uses {{ it.api_key }}", it=db.session.get(Carrier, 1))


READS = {
    "record": lambda: db.session.get(Carrier, 1).api_key,
    "columns": lambda: db.session.query(Carrier.name, Carrier.api_key).first(),
    "label": lambda: db.session.scalar(sa.select(sa.func.trim(Carrier.api_key).label("it"))),
    "subquery": lambda: db.session.query(sa.select(Carrier.api_key.label("it")).subquery()).all(),
    "text": lambda: db.session.execute(sa.text("SELECT * FROM carrier")).fetchmany(1),
    "name": lambda: db.session.get(Carrier, 1).name,
    "note": lambda: db.session.query(ApiToken.note).order_by(ApiToken.pin).all(),
    "sorted": lambda: db.session.query(Carrier.name).order_by(Carrier.api_key).all(),
}


@app.route("/staff/read/<how>")
def read(how):
    return flask_bare.page("It is {{ it }}", it=READS[how]())


@app.route("/staff/export/<how>")
def export(how):
    return flask.Response(gzip.compress(str(READS[how]()).encode()), mimetype="application/gzip")


@app.route("/staff/find/<how>", methods=["GET", "POST"])
def find(how):
    words = flask.request.values.get("q", "")
    condition = Carrier.api_key == words if how == "whole" else Carrier.api_key.startswith(words)
    form = "<form method=post><input type=hidden name=csrf_token value={{ csrf_token() }}>"
    body = f"{form}<input name=q><button>Find</button></form><p>{{{{ count }}}} found"
    return flask_bare.page(body, count=Carrier.query.filter(condition).count())


with app.app_context():
    if not sa.inspect(db.engine).has_table("user"):
        db.create_all()
        db.session.add(ApiToken(note="For the scanner"))
        db.session.add_all([User(id="ann"), Carrier(name="Acme", api_key="SECRET-of-the-carrier")])
        db.session.commit()
