import random

import pytest

from mcpgreen.server.search.index import Index, RecentIndexes
from mcpgreen.server.search.ranking import Query, Vocabulary, profile_of

VERBS = ["list", "get", "create", "update", "delete", "refund", "search"]
NOUNS = ["invoice", "line", "order", "ip", "address", "config", "configuration", "user", "il"]
NOUNS += ["purchase", "preorder", "invoiceline", "pol"]
OTHERS = ["a", "the", "of", "to", "all", "bulk", "someone", "item"]


def random_tool(rng, number):
    def some(most):
        words = [*rng.choices(NOUNS, k=most), f"item{rng.randrange(60)}"]
        return rng.sample(words, rng.randint(0, most))

    tool = {"name": "_".join([rng.choice(VERBS), *some(3), *[str(number)] * (number % 2)])}
    tool["description"] = " ".join(some(4))
    if rng.random() < 0.5:
        path = "/".join([*some(1), *["{id}"] * rng.randrange(2), "-".join(some(3))])
        path += rng.choice(["", "/{id}"])
        method = rng.choice(["GET", "POST", "PATCH", "DELETE"])
        tool["_meta"] = {"mcpgreen/operation": {"method": method, "path": path, "tags": some(1)}}
    return tool


def by_scoring_each(text, tools):
    profiles = [profile_of(tool) for tool in tools]
    words = {word for profile in profiles for word in profile.weights}
    counts = {word: sum(word in each.weights for each in profiles) for word in words}
    scores = list(map(Query(text, Vocabulary(counts, len(tools))).score, profiles))
    named = [n for n, tool in enumerate(tools) if tool["name"] == text]
    others = [n for n, score in enumerate(scores) if score and n not in named]
    return named + sorted(others, key=lambda n: -scores[n])


@pytest.mark.parametrize("size", [0, 1, 30, 400])
def test_an_index_gives_the_order_of_scoring_each_tool(size):
    rng = random.Random(size)
    tools = [random_tool(rng, number) for number in range(size)]
    tools = list({tool["name"]: tool for tool in tools}.values())
    index = Index(tools)
    texts = [" ".join(rng.choices(VERBS + NOUNS + OTHERS, k=rng.randrange(7))) for _ in range(80)]
    for text in [*texts, "item7", *(tool["name"] for tool in tools[:10])]:
        assert list(index.search(text)) == by_scoring_each(text, tools), text


def test_words_are_near_if_one_begins_or_ends_with_the_other():
    known = ["con", "conf", "config", "configur", "reconfig", "confirm", "nfig", "fig"]
    vocabulary = Vocabulary(dict.fromkeys(known, 1), 1)
    assert set(vocabulary.near("config")) == {"conf", "config", "configur", "reconfig", "nfig"}
    assert vocabulary.near("con") == []


def test_an_index_is_used_again_only_for_an_equal_list():
    indexes = RecentIndexes()
    tags = ["billing"]
    tools = [{"name": "one", "_meta": {"mcpgreen/operation": {"tags": tags}}}, {"name": "two"}]
    first = indexes.index_of(tools)
    assert list(indexes.index_of(tools[1:]).search("billing")) == []
    assert indexes.index_of([dict(tool) for tool in tools]) is first
    tools[1]["description"] = "Billing."
    assert list(indexes.index_of(tools).search("billing")) == [0, 1]
    tags.clear()
    assert list(indexes.index_of(tools).search("billing")) == [1]
