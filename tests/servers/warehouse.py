"""Old code with a database, which knows nothing of MCP and never cleans up."""

import functools
import sqlite3
import threading
import time

import sqlalchemy
import sqlmodel
from playhouse.pool import PooledSqliteDatabase
from sqlalchemy import orm

engine = sqlalchemy.create_engine(
    "sqlite:///stock.db",
    poolclass=sqlalchemy.pool.QueuePool,
    connect_args={"check_same_thread": False},
)
Base = orm.declarative_base()


class Item(Base):
    __tablename__ = "item"
    name = sqlalchemy.Column(sqlalchemy.String, primary_key=True)


Base.metadata.create_all(engine)
SESSIONS = {
    "scoped": orm.scoped_session(orm.sessionmaker(engine)),
    "global": orm.Session(engine),
    "sqlmodel": orm.scoped_session(orm.sessionmaker(engine, class_=sqlmodel.Session)),
}
# This leaves a transaction open, before any call.
SESSIONS["read at import"] = orm.Session(
    sqlalchemy.create_engine(engine.url, connect_args={"check_same_thread": False})
)
SESSIONS["read at import"].query(Item).count()
core = sqlalchemy.create_engine(engine.url, connect_args={"check_same_thread": False}).connect()
bare = sqlite3.connect("stock.db", check_same_thread=False)
local = threading.local()
pooled = PooledSqliteDatabase("stock.db", check_same_thread=False)


def _writer(kind):
    """Return a function that inserts a row, and one that commits."""
    insert = "INSERT INTO item VALUES ('{}')".format
    if kind in SESSIONS:
        session = SESSIONS[kind]
        return lambda name: (session.add(Item(name=name)), session.flush()), session.commit
    if kind == "core":
        return lambda name: core.exec_driver_sql(insert(name)), core.commit
    if kind == "peewee":
        if not pooled.connection().in_transaction:
            pooled.begin()
        return lambda name: pooled.execute_sql(insert(name)), pooled.commit
    if kind == "local" and not hasattr(local, "connection"):
        local.connection = sqlite3.connect("stock.db")
    connection = local.connection if kind == "local" else bare
    return lambda name: connection.execute(insert(name)), connection.commit


def add(kind: str, name: str, ending: str):
    insert, commit = _writer(kind)
    insert(name)
    if ending == "raise":
        raise RuntimeError
    if ending == "commit":
        commit()
    return "added"


def save(kind: str):
    _writer(kind)[1]()
    return "saved"


def fail():
    raise RuntimeError


def names():
    return SESSIONS["scoped"].query(Item.name).order_by(Item.name)


def count_with_peewee():
    return pooled.execute_sql("SELECT count(*) FROM item").fetchone()[0]


def in_use():
    return [engine.pool.checkedout(), len(pooled._in_use)]


@functools.cache
def _first():
    return SESSIONS["scoped"].query(Item).first()


def cached_name():
    return _first().name


def try_out(name: str):
    session = SESSIONS["scoped"]
    savepoint = session.begin_nested()
    session.add(Item(name=name))
    session.flush()
    savepoint.rollback()
    return "it would work"


def transfer():
    add("bare", "debit", "commit")
    while not bare.execute("SELECT 1 FROM item WHERE name = 'go on'").fetchall():
        time.sleep(0.01)
    add("bare", "credit", "commit")
