"""What a call leaves open in SQLAlchemy, peewee or a bare connection ends with the call."""

import contextlib
import json
import sqlite3
import threading
from types import SimpleNamespace

import pytest
import sqlalchemy
from sqlalchemy import orm

from mcpgreen import Client, Context, RpcError, ToolError, ToolResult
from tests.support import PATIENCE, SERVE, SERVERS, eventually, write
from tests.support.mariadb import mariadb  # noqa: F401
from tests.support.postgres import postgres  # noqa: F401
from tests.support.web import Site
from tests.support.wire import Wire, text

WAYS = {"greenlet": [], "thread": ["--thread"], "process": ["--process"], "plain": ["--no-patch"]}
KINDS = ["scoped", "global", "sqlmodel", "read at import", "core", "peewee", "bare", "local"]
NOT_COMMITTED = "did not commit, so those changes were rolled back"
EARLIER = "earlier calls had not yet committed were rolled back"


def rows(path, sql="SELECT name FROM item ORDER BY name"):
    """Fails at once if anyone holds the database's lock."""
    with contextlib.closing(sqlite3.connect(path, timeout=0)) as connection, connection:
        connection.execute("BEGIN IMMEDIATE")
        return [name for (name,) in connection.execute(sql)]


@pytest.fixture(scope="module", params=WAYS)
def running(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("warehouse")
    wire = Wire([*SERVE, SERVERS / "warehouse.py", "--expose", *WAYS[request.param]], cwd=folder)
    wire.way, wire.database = request.param, folder / "stock.db"
    yield wire.open()
    wire.kill()


@pytest.fixture
def warehouse(running):
    rows(running.database, "DELETE FROM item")
    return running


def call(wire, tool, **arguments):
    result = wire.ask("tools/call", name=tool, arguments=arguments)["result"]
    return " ".join(block["text"] for block in result["content"])


@pytest.mark.parametrize("kind", KINDS)
def test_the_next_call_does_not_commit_a_failed_calls_write(warehouse, kind):
    assert "Internal error" in call(warehouse, "add", kind=kind, name="bad", ending="raise")
    assert rows(warehouse.database) == []
    assert call(warehouse, "add", kind=kind, name="good", ending="commit") == "added"
    assert rows(warehouse.database) == ["good"]


def test_reads_give_their_connections_back_and_lazy_results_are_read_first(warehouse):
    call(warehouse, "add", kind="scoped", name="tea", ending="commit")
    for _ in range(32):
        assert call(warehouse, "names") == '[{"name":"tea"}]'
    assert call(warehouse, "count_with_peewee") == "1"
    assert call(warehouse, "in_use") == "[0,0]"


@pytest.mark.parametrize("kind", ["scoped", "peewee"])
def test_a_success_whose_write_no_later_call_can_commit_is_an_error(warehouse, kind):
    assert NOT_COMMITTED in call(warehouse, "add", kind=kind, name="tea", ending="return")
    assert call(warehouse, "save", kind=kind) == "saved"
    assert rows(warehouse.database) == []


@pytest.mark.parametrize("kind", ["global", "core", "bare"])
def test_one_call_adds_and_another_saves(warehouse, kind):
    said = call(warehouse, "add", kind=kind, name="tea", ending="return")
    assert EARLIER not in call(warehouse, "fail")
    call(warehouse, "save", kind=kind)
    if warehouse.way == "process":
        # The two calls might have gone to two workers.
        assert (NOT_COMMITTED in said, rows(warehouse.database)) == (True, [])
        return
    assert (said, rows(warehouse.database)) == ("added", ["tea"])
    call(warehouse, "add", kind=kind, name="unsaved", ending="return")
    assert EARLIER in call(warehouse, "add", kind=kind, name="bad", ending="raise")
    call(warehouse, "save", kind=kind)
    assert rows(warehouse.database) == ["tea"]


def test_a_write_that_the_call_took_back_is_no_error(warehouse):
    assert call(warehouse, "try_out", name="tea") == "it would work"


def test_an_object_that_the_program_cached_can_still_be_read(running):
    if running.way == "greenlet":
        call(running, "add", kind="scoped", name="cached", ending="commit")
        first = call(running, "cached_name")
        assert "error" not in first
        rows(running.database, "DELETE FROM item")
        assert call(running, "cached_name") == first


def test_exposed_code_that_is_cancelled_runs_to_its_end(warehouse):
    def has(name):
        with contextlib.closing(
            sqlite3.connect(warehouse.database, timeout=PATIENCE)
        ) as connection:
            return connection.execute("SELECT 1 FROM item WHERE name = ?", [name]).fetchall()

    request = warehouse.request("tools/call", name="transfer")
    eventually(lambda: has("debit"))
    warehouse.notify("notifications/cancelled", requestId=request)
    warehouse.ask("ping")
    with contextlib.closing(sqlite3.connect(warehouse.database, PATIENCE)) as other, other:
        other.execute("INSERT INTO item VALUES ('go on')")
    eventually(lambda: has("credit"))


@pytest.fixture
def db(tmp_path):
    """An engine, and `write(session, name)`."""
    path = tmp_path / "stock.db"
    options = {"poolclass": sqlalchemy.pool.QueuePool, "connect_args": {"check_same_thread": False}}
    engine = sqlalchemy.create_engine(f"sqlite:///{path}", **options)
    rows(path, "CREATE TABLE item (name)")

    def write(session, name):
        session.execute(sqlalchemy.text("INSERT INTO item VALUES (:name)"), {"name": name})

    yield SimpleNamespace(engine=engine, write=write, rows=lambda: rows(path), path=path)
    engine.dispose()


def test_every_kind_of_handler_and_of_failure_is_cleaned_up_after(server, connect, db):
    session = orm.scoped_session(orm.sessionmaker(db.engine))

    def fail(*arguments):
        db.write(session, "bad")
        raise ToolError("No.")

    server.resource("stock://all", name="stock")(lambda: fail())
    server.prompt(lambda: fail(), name="prompt")
    server.method("stock/count")(fail)
    server.tool(lambda: fail(), name="task", task=True)

    @server.tool
    def refuse():
        db.write(session, "bad")
        return ToolResult("No.", is_error=True)

    @server.tool
    def unsendable():
        db.write(session, "bad")
        return object()

    @server.tool(timeout=0.05)
    def slow(ctx: Context):
        db.write(session, "bad")
        eventually(lambda: ctx.cancelled)

    client = connect(server)
    for ask in (
        lambda: client.read_resource("stock://all"),
        lambda: client.get_prompt("prompt"),
        lambda: client.request("stock/count"),
    ):
        with pytest.raises(RpcError, match="No"):
            ask()
        assert db.rows() == []
    for name in ("task", "refuse", "unsendable"):
        assert client.call_tool(name).is_error
        assert db.rows() == []
    assert client.call_tool("slow").text.startswith("Timed out")
    eventually(lambda: db.engine.pool.checkedout() == 0)
    assert db.rows() == []


def test_a_hook_may_commit_after_the_function(server, connect, db):
    session = orm.scoped_session(orm.sessionmaker(db.engine))
    server.tool(lambda: db.write(session, "tea"), name="add")

    @server.around
    def commit():
        yield
        session.commit()

    assert not connect(server).call_tool("add").is_error
    assert db.rows() == ["tea"]


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("joins", [False, True], ids=["own transaction", "a connection's"])
def test_a_session_that_the_call_did_not_begin_is_left_alone(server, connect, db, inline, joins):
    with db.engine.connect() as connection:
        connection.begin()
        session = orm.Session(connection if joins else db.engine)
        db.write(connection if joins else session, "the test's")

        @server.tool
        def count(fail: bool):
            found = session.scalar(sqlalchemy.text("SELECT count(*) FROM item"))
            return 1 / 0 if fail else found

        client = connect(server, inline=inline)
        assert client.call_tool("count", {"fail": True}).is_error
        assert [client.call_tool("count", {"fail": False}).text for _ in "ab"] == ["1", "1"]
        session.close()


def test_the_lifespans_uncommitted_work_is_left_alone(server, connect, db):
    @server.lifespan
    def lifespan():
        with orm.Session(db.engine) as session:
            db.write(session, "opened")
            yield session
            session.commit()

    @server.tool
    def fail(ctx: Context):
        ctx.state.execute(sqlalchemy.text("SELECT 1"))
        raise ToolError("No.")

    with Client.in_process(server) as client:
        assert client.call_tool("fail").text == "No."
    assert db.rows() == ["opened"]


def test_a_session_that_another_running_call_uses_is_left_to_that_one(server, connect, db):
    session = orm.Session(db.engine)
    has_read, has_written, may_commit = threading.Event(), threading.Event(), threading.Event()

    @server.tool
    def read():
        session.execute(sqlalchemy.text("SELECT 1"))
        has_read.set()
        assert has_written.wait(PATIENCE)
        raise ToolError("No.")

    @server.tool
    def add():
        assert has_read.wait(PATIENCE)
        db.write(session, "tea")
        has_written.set()
        assert may_commit.wait(PATIENCE)
        session.commit()

    client = connect(server)
    adding = client.submit_tool("add")
    assert client.call_tool("read").text == "No."
    may_commit.set()
    assert not adding.result().is_error
    assert db.rows() == ["tea"]


def test_under_gunicorn_with_sqlalchemy_imported_inside_the_call(tmp_path):
    source = """
        import functools, sys
        from mcpgreen import Server

        server = Server("late")

        @functools.cache
        def session():
            from sqlalchemy import create_engine, orm, pool
            options = {"poolclass": pool.QueuePool, "connect_args": {"check_same_thread": False}}
            return orm.scoped_session(orm.sessionmaker(create_engine("sqlite:///s.db", **options)))

        def run(sql):
            return session().connection().exec_driver_sql(sql)

        @server.tool
        def loaded():
            return [name for name in sys.modules if "alchemy" in name or "peewee" in name]

        @server.tool
        def fail():
            run("INSERT INTO item VALUES ('bad')")
            raise RuntimeError

        @server.tool
        def in_use():
            return session().get_bind().pool.checkedout()

        def verify(token):
            if "sqlalchemy" in sys.modules:
                run("SELECT 1")
            return token

        app = server.wsgi_app(verify_token=verify)
    """
    write(tmp_path / "late.py", source)
    rows(tmp_path / "s.db", "CREATE TABLE item (name)")
    site = Site.gunicorn("late:app", "gevent", cwd=tmp_path)
    with site, Client.http(site.url, auth="ann") as client:
        assert client.call_tool("loaded").text == "[]"
        assert client.call_tool("fail").is_error
        assert rows(tmp_path / "s.db") == []
        assert client.call_tool("in_use").text == "0"


def test_bare_connections_of_mysql_and_postgresql_in_another_module(
    spawn,
    tmp_path,
    mariadb,  # noqa: F811
    postgres,  # noqa: F811
):
    source = f"""
        import psycopg2, pymysql

        class Mysql:
            connection = None

        postgresql = psycopg2.connect(host={postgres.info.host!r}, user="postgres").cursor()

        def cursor(kind):
            if kind == "postgresql":
                return postgresql
            if Mysql.connection is None:
                Mysql.connection = pymysql.connect(unix_socket={mariadb!r}, database="shop")
            return Mysql.connection.cursor()
    """
    write(tmp_path / "database.py", source)
    source = """
        from database import cursor

        def run(kind, sql, fail=False):
            each = cursor(kind)
            each.execute(sql)
            found = each.description and [row[0] for row in each.fetchall()]
            assert not fail
            each.connection.commit()
            return found
    """
    write(tmp_path / "old.py", source)
    wire = spawn(*SERVE, "old", "--expose", cwd=tmp_path).open()
    for kind in ("mysql", "postgresql"):
        call(wire, "run", kind=kind, sql="CREATE TABLE cleaned (n integer)")
        call(wire, "run", kind=kind, sql="INSERT INTO cleaned VALUES (1)", fail=True)
        call(wire, "run", kind=kind, sql="INSERT INTO cleaned VALUES (2)")
        assert "Internal error" in call(wire, "run", kind=kind, sql="SELECT nothing")
        reply = wire.ask(
            "tools/call", name="run", arguments={"kind": kind, "sql": "SELECT n FROM cleaned"}
        )
        assert json.loads(text(reply)) == [2]


@pytest.mark.parametrize(
    "source",
    [
        "_db = functools.lru_cache(None)(_connect)",
        "_db = functools.lru_cache(8)(_connect)",
        "_all = {'main': [_connect()]}\ndef _db(): return _all['main'][0]",
        "_all = {}\ndef _db(): return _all.setdefault('main', _all.get('main') or _connect())",
        "def _make(one): return lambda: one\n_db = _make(_connect())",
    ],
)
def test_a_connection_in_a_cache_a_container_or_a_closure(spawn, tmp_path, source):
    program = f"""
import functools, sqlite3
def _connect(): return sqlite3.connect("s.db")
{source}
def add(name, fails=False):
    _db().execute("INSERT INTO item VALUES (?)", [name])
    if fails:
        raise ValueError
    _db().commit()
"""
    rows(tmp_path / "s.db", "CREATE TABLE item (name)")
    wire = spawn(*SERVE, write(tmp_path / "old.py", program), "--expose", cwd=tmp_path).open()
    assert "Internal error" in call(wire, "add", name="bad", fails=True)
    call(wire, "add", name="good")
    assert rows(tmp_path / "s.db") == ["good"]


def test_a_savepoint_that_sqlite_has_committed_is_not_said_to_be_lost(server, connect, tmp_path):
    rows(path := tmp_path / "s.db", "CREATE TABLE item (name)")
    engine = sqlalchemy.create_engine(f"sqlite:///{path}")
    sessions = []

    @server.tool
    def add():
        sessions.append(session := orm.Session(engine))
        with session.begin_nested():
            session.execute(sqlalchemy.text("INSERT INTO item VALUES ('kept')"))

    assert not connect(server).call_tool("add").is_error
    assert rows(path) == ["kept"]


def test_a_write_that_no_keyword_shows_is_kept_or_refused(serve, postgres):  # noqa: F811
    postgres.execute(
        "CREATE FUNCTION enter() RETURNS void LANGUAGE sql AS 'INSERT INTO entries VALUES (7)'"
    )
    wire = serve(f"""
        import psycopg, sqlalchemy
        from sqlalchemy import orm

        def connect():
            return psycopg.connect(host={postgres.info.host!r}, user="postgres")

        session = orm.Session(sqlalchemy.create_engine("postgresql+psycopg://", creator=connect))
        bare = connect()

        @server.tool
        def run(sql: str):
            session.commit() if sql == "commit" else session.execute(sqlalchemy.text(sql))
            return session.in_transaction()

        @server.tool(process=True)
        def in_a_worker(sql: str):
            bare.execute(sql)
    """)
    count = "SELECT count(*) FROM entries WHERE batch = 7"
    for sql in ("SELECT enter()", "commit"):
        call(wire, "run", sql=sql)
    assert postgres.execute(count).fetchone() == (1,)
    assert call(wire, "in_a_worker", sql="SELECT 1") == "null"
    assert NOT_COMMITTED in call(wire, "in_a_worker", sql="SELECT enter()")
    call(wire, "in_a_worker", sql="COMMIT")
    assert postgres.execute(count).fetchone() == (1,)
