"""A Flask app on SQLAlchemy, with an API and pages, and its floors for the bare loop.

It reads the Django site's orders, from the SQLite file $SHOP_DATABASE.
"""

import datetime
import os
from typing import Any

import flask
import sqlalchemy
from bare_browser import Browser
from sqlalchemy import orm

engine = sqlalchemy.create_engine(f"sqlite:///{os.environ['SHOP_DATABASE']}")
# Waiting for the disk would hide what a form costs.
sqlalchemy.event.listen(engine, "connect", lambda db, _: db.execute("PRAGMA synchronous=OFF"))
app = flask.Flask("shop")
app.secret_key = "benchmark"

_TABLE = app.jinja_env.from_string("""<title>Orders</title><h1>Orders</h1>
<table><tr><th>Order<th>Status<th>Total<th>Placed
{% for order in orders %}<tr><td><a href="/orders/{{ order.id }}/">{{ order.reference }}</a>
<td>{{ order.status }}<td>{{ order.total }}<td>{{ order.placed }}{% endfor %}</table>""")
_FORM = app.jinja_env.from_string("""<title>Order</title>
{% for message in get_flashed_messages() %}<p class="alert alert-success">{{ message }}</p>
{% endfor %}<form method="post">
<label>Reference <input name="reference" value="{{ order.reference }}" required></label>
<label>Total <input name="total" value="{{ order.total }}" required></label>
<button>Save</button></form>""")


class Base(orm.DeclarativeBase):
    """The app's models."""


class Order(Base):
    """One order."""

    __tablename__ = "shop_order"

    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    reference: orm.Mapped[str]
    status: orm.Mapped[str]
    total: orm.Mapped[float]
    placed: orm.Mapped[datetime.date]


def _first(rows: int) -> list[Order]:
    with orm.Session(engine) as session:
        return list(session.scalars(sqlalchemy.select(Order).limit(rows)))


@app.get("/api/orders/<int:rows>")
def orders(rows: int) -> Any:
    """List the first orders."""
    names = ("id", "reference", "status", "total", "placed")
    return [{name: getattr(order, name) for name in names} for order in _first(rows)]


@app.get("/orders/first/<int:rows>/")
def table(rows: int) -> str:
    """Show some orders."""
    return flask.render_template(_TABLE, orders=_first(rows))


@app.route("/orders/<int:id>/", methods=["GET", "POST"])
def edit(id: int) -> Any:
    """Show an order's form, or save it."""
    with orm.Session(engine) as session:
        order = session.get(Order, id)
        if flask.request.method == "GET":
            return flask.render_template(_FORM, order=order)
        order.reference = flask.request.form["reference"]
        order.total = float(flask.request.form["total"])
        session.commit()
    flask.flash("The order was saved.")
    return flask.redirect(flask.request.path)


def last_reference(rows: int) -> str:
    """Load the first orders, and name the last of those."""
    return _first(rows)[-1].reference


_browser = Browser(app)
get, submit = _browser.get, _browser.submit
