"""The quick tests that find a text or a result to have no secret, against the full search."""

import json
import random
from urllib.parse import quote

from mcpgreen.expose import secrets
from mcpgreen.expose.openapi.masking import SecretMasker

WORDS = [
    *("password", "api_key", "colour", "Authorization", "Bearer", "hunter2", "10:30", "https"),
    *(":", ": ", " :", "=", " = ", "=>", "://", "@", "<", ">", '"', "'", "`", " ", "\n", "{", "}"),
    *('"password"', "'token'", "<secret>", "Authorization: Basic ", "://bob:pw@", '["pw\\u003d1"]'),
]
TOKENS = [
    "0123456789abcdef",
    "1234567890123456",
    'quo"ted-token',
    "ends-in-slash\\",
    "a%41b&amp;cdefg",
]
TOKENS += ["tab\tin-the-token", "caf\xe9-0123456789"]
ESCAPES = [
    lambda text: quote(text, safe=""),
    lambda text: json.dumps(text)[1:-1],
    lambda text: "".join(f"&#{ord(each)};" if not each.isalnum() else each for each in text),
]


def test_a_text_with_no_sign_of_a_secret_has_none():
    rng = random.Random(1)
    changed = 0
    for _ in range(20_000):
        text = "".join(rng.choices(WORDS, k=rng.randint(1, 5)))
        expected = secrets._blank_in_text(text, lambda secret: None, secrets.is_secret_name)
        assert secrets.blank_inside(text) == expected, text
        changed += expected != text
    assert changed > 1000


def random_text(rng, token):
    text = token if rng.random() < 0.3 else token[:-1]
    for escape in rng.choices(ESCAPES, k=rng.randint(0, 4)):
        text = escape(text)
    edges = ["", "", "\\", '"', "\n", "%", "%5C", "&", "\x01", "\x02", "\xe9", "\ud800"]
    return rng.choice(edges) + text + rng.choice(edges)


def test_data_whose_json_has_no_token_has_none():
    rng = random.Random(2)
    changed = 0
    for _ in range(5000):
        token = rng.choice(TOKENS)
        masker = SecretMasker([("X-Key", token)])
        number = int(TOKENS[1]) + rng.randint(0, 9)
        data = [{random_text(rng, token): [number, None, 10**30]}, random_text(rng, token)]
        expected = masker._mask_value(data)
        assert masker.mask(data) == expected, data
        changed += expected != data
    assert 1000 < changed < 4000
