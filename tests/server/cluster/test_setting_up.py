"""Which servers hear each other, and what an operator is told of a store that cannot work."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from mcpgreen import ConfigError, Server, Settings
from tests.server.cluster.fleet import HERE, Fleet, Visitor, heard, stateless
from tests.support import SERVE, eventually, run, write
from tests.support.redis import Redis
from tests.support.wire import code

PASSWORD = "hunter2hunter2"


def test_other_names_and_databases_are_apart(fleet, stack):
    settings = [{}, {"DEPOT_NAME": "depot:0"}, {"MCPGREEN_STORE": fleet.redis.url[:-1] + "1"}]
    with ThreadPoolExecutor(3) as pool:
        ours, *others = pool.map(lambda env: fleet.start(**env), settings)
    ann, task_id = Visitor(ours), stateless(ours).job("held")
    stream = stack.enter_context(closing(ann.http("GET")))
    for other in others:
        stateless(other).says("announce", what="log", subject="not ours")
        assert ann.at(other).call("pid").status == 404
        assert code(stateless(other).task("get", task_id)) == -32602
    fleet.script("log", "ours")
    assert stream.event()["params"]["data"] == "ours"
    assert heard(stream, ours) == []


@pytest.mark.parametrize("kind", ["gevent", "gthread"])
def test_workers_forked_from_a_started_application(fleet, kind):
    site = fleet.start(kind, "make_started_app", workers=2)
    ann, pids = Visitor(site), set()
    with ThreadPoolExecutor(4) as pool:

        def meet_both():
            pids.update(pool.map(lambda _: ann.at(site).says("pid"), range(8)))
            return len(pids) == 2

        eventually(meet_both)
        stream = ann.http("GET")
        list(pool.map(lambda n: ann.at(site).says("announce", what="log", subject=n), "abcdefgh"))
    assert sorted(stream.event()["params"]["data"] for _ in range(8)) == list("abcdefgh")
    assert "one secret" not in site.stderr
    stream.close()


@pytest.mark.parametrize(
    "flags",
    [
        ["--requirepass", "another"],
        # Redis quotes the arguments of a command that it does not know.
        ["--rename-command", "AUTH", "", "--rename-command", "HELLO", ""],
    ],
)
def test_a_password_never_shows(tmp_path, flags):
    with Redis(*flags) as redis:
        url = redis.url.replace("//", f"//:{PASSWORD}@")
        with Fleet(redis, tmp_path, MCPGREEN_STORE=url) as fleet:
            site = fleet.start()
            refusal = stateless(site).try_job("held")["error"]["message"]
            assert f"Redis at 127.0.0.1:{redis.port} cannot be used" in site.stderr
            assert PASSWORD not in site.stderr + refusal + repr(Settings(store=url))


@pytest.mark.parametrize(
    "rest",
    ["@127.0.0.1:port", "@127.0.0.1:1/zero", "@127.0.0.1:1?colour=red", "@", "#x@127.0.0.1:1"],
)
def test_a_bad_url_is_refused(rest):
    with pytest.raises(ConfigError, match="URL") as caught:
        Server("s", settings=Settings(store=f"redis://:{PASSWORD}{rest}")).wsgi_app()
    assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize("in_environment", [False, True])
def test_the_command_says_so_in_one_line(in_environment):
    url, serve = f"redis://:{PASSWORD}@127.0.0.1:port", [*SERVE, HERE / "upstream.py"]
    done = run(
        *(["env", f"MCPGREEN_STORE={url}", *serve] if in_environment else [*serve, "--store", url])
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode != 0 and "URL" in line and PASSWORD not in line


def test_a_missing_extra_is_named_in_one_line(tmp_path):
    source = (
        'import sys\nsys.modules["redis"] = None\nfrom mcpgreen import Server\ns = Server("s")\n'
    )
    done = run(*SERVE, write(tmp_path / "bare.py", source), "--store", "redis://127.0.0.1:1")
    (line,) = done.stderr.splitlines()
    assert done.returncode != 0 and "mcpgreen[redis]" in line
