"""Two users call the page tools over HTTP, and nothing of one's reaches the other."""

import contextlib

import pytest

from mcpgreen import Client, ConnectionFailed
from tests.contrib.clerk import Clerk, reference_in
from tests.contrib.django.depot.serving import EVERY_PAGE, Depot


@pytest.fixture(scope="module", params=[None, "django-3"])
def served(request, tmp_path_factory):
    depot = Depot(tmp_path_factory, request.param)
    with depot.on_http(*EVERY_PAGE) as site, contextlib.ExitStack() as stack:
        yield depot, lambda token: Clerk(stack.enter_context(Client.http(site.url, auth=token)))


@pytest.fixture(scope="module")
def ann(served):
    return served[1]("ann")


@pytest.fixture(scope="module")
def bob(served):
    return served[1]("bob")


def test_sessions_messages_and_cached_pages_are_each_callers_own(ann, bob):
    ann.submit("/staff/", {"note": "milk"})
    ann.open("/staff/carriers/message/")
    for path in ("/staff/cached/", "/staff/", "/staff/cached/"):
        text = bob.open(path)
        assert "Hello bob" in text and "Your note is empty." in text and "Acme" not in text
        assert "Hello ann" in ann.open(path)
    ann.submit("/staff/", {"note": "tea"})
    assert "Your note is tea." in ann.open("/staff/cached/")


def test_files_and_links_are_each_callers_own(ann, bob):
    ann.open("/staff/receipts/")
    assert "Paid by ann" in ann.open("/media/ann.txt")
    assert "no page has shown you" in bob.refusal("/media/ann.txt")
    assert "ann.txt" not in bob.call("find_pages", query="receipt").text


def test_a_reference_serves_one_caller(served, ann, bob):
    asked = ann.submit(
        "/admin/depot/order/", {"action": "rename", "_selected_action": [1]}, "index"
    )
    assert "lapsed" in bob.refusal(reference_in(asked))
    assert "lapsed" in bob.rejection(reference_in(asked), {"title": "Caps"})
    assert served[0].one("SELECT title FROM depot_order") == "Hats for ann"


def test_a_token_with_scopes_needs_the_write_scope(served):
    depot, connect = served
    reader = connect("bob.read")
    assert "Hello bob" in reader.open("/staff/")
    with pytest.raises(ConnectionFailed, match="needs these scopes: write"):
        reader.submit("/staff/do/create/")
    assert depot.sql("SELECT * FROM depot_catalog") == []
    assert "Done." in connect("bob.read.write").submit("/staff/do/create/")
