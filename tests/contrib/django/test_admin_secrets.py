import json
import sys

import pytest

from mcpgreen.expose.secrets import blank_inside
from mcpgreen.schema.secret_names import is_secret_name
from tests.contrib.django.office import serving
from tests.support import SERVE, run
from tests.support.older import has

HIDDEN = "[hidden]"

TOKENS = "authtoken.TokenProxy" if has("djangorestframework", "3.12") else "authtoken.Token"


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    with serving.serve(tmp_path_factory) as admin:
        yield admin


@pytest.fixture(scope="module")
def chosen(tmp_path_factory):
    flags = ["--except", "Office.SUPPLIER", "--except", "knox.AuthToken"]
    shown = ["office.coupon.secret", "Office.Integration.config", "sessions.*", "knox.*"]
    flags += [f"--show-secrets={each}" for each in (*shown, TOKENS)]
    with serving.serve(tmp_path_factory, *flags) as admin:
        yield admin


def test_a_superuser_is_shown_no_secret_on_any_page(admin):
    everything = admin.everything()
    assert "Mailer" in everything
    assert "SECRET" not in everything and "4321" not in everything


def test_no_report_or_chosen_column_shows_a_secret(admin):
    def offered(refusal):
        return [name for name in refusal[:-1].rpartition(": ")[2].split(", ") if "|" not in name]

    results = []
    for model in (
        "auth.user",
        "admin.logentry",
        "office.integration",
        "office.hook",
        "office.coupon",
        "office.setting",
    ):
        for name in offered(admin.refusal(model, "admin_report", group_by="?")):
            results.append(admin.call("admin_report", {"model": model, "group_by": name}))
        fields = offered(admin.refusal(model, fields=["?"]))
        results.append(admin.call("admin_search", {"model": model, "fields": fields}))
    assert [each.text for each in results if each.is_error and "outside the" not in each.text] == []
    everything = "".join(each.text for each in results)
    assert '{"endpoint":"https://ann:[hidden]@mail.example.com/?k=[hidden]&' in everything
    assert "SECRET" not in everything and "4321" not in everything


def test_credential_models_are_left_out_with_their_proxies_and_subclasses(admin):
    assert {name.partition(".")[0] for name in admin.models()} == {"admin", "auth", "office"}
    for model in ("authtoken.tokenproxy", "knox.authtoken", "office.pass", "office.badge"):
        assert model not in admin.models()
        assert "There is no model" in admin.refusal(model)
        assert admin.call("admin_get", {"model": model, "pk": 1}).is_error
    assert list(admin.get("auth.user", 1)["inlines"]) == ["log entries"]


def test_a_column_that_reaches_a_credential_is_blanked(admin):
    assert admin.search("auth.user")["rows"] == [
        {
            "pk": 1,
            "username": "root",
            **dict.fromkeys(["joined", "picked", "annotated"], HIDDEN),
            "is_connected": True,
            "logins": 1,
        }
    ]


def test_fields_named_as_secrets_are_blanked_and_their_lookalikes_stay(admin):
    row, record = admin.search("office.integration")["rows"][0], admin.get("office.integration", 1)
    expected = {
        **dict.fromkeys(["api_key", "smtp_password", "pin", "login"], HIDDEN),
        **dict.fromkeys(["start", "encoded", "plucked"], HIDDEN),
        "author": "Ann",
        "max_tokens": 512,
        "sort_key": "a",
        "passengers": 3,
        "token_count": 7,
        "coupon": {"pk": HIDDEN, "text": "Coupon object ([hidden])"},
        "endpoint": "https://ann:[hidden]@mail.example.com/?k=[hidden]&token=[hidden]",
        "config": {
            "region": "eu",
            "smtp": {"password": HIDDEN},
            "headers": [{"name": "X-Api-Key", "value": HIDDEN}],
        },
        "part": "eu [hidden]",
        "shout": "ROOT OWNS MAILER",
    }
    for found in (row, record):
        assert {name: found[name] for name in expected} == expected
        assert json.loads(found["pretty"]) == expected["config"]
    assert (row["text"], row["coupon_id"], row["login_id"]) == ("Mailer ([hidden])", HIDDEN, HIDDEN)
    assert [hook["key"] for hook in record["inlines"]["hooks"]] == [HIDDEN] * 3


def test_a_setting_is_judged_by_the_name_that_it_is_stored_under(admin):
    assert admin.search("office.setting")["rows"] == [
        {"pk": 1, "key": "colour", "value": "green"},
        {"pk": 2, "key": "SMTP_PASSWORD", "value": HIDDEN},
    ]


def test_a_secret_primary_key_is_neither_shown_nor_looked_up(admin):
    assert admin.keys("office.coupon") == [HIDDEN]
    asked = [{"model": "office.coupon", "pk": pk} for pk in ("SECRET-coupon", "another")]
    right, wrong = (admin.call("admin_get", each) for each in asked)
    assert right.is_error and right.text == wrong.text


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("integration", "api_key"),
        ("integration", "smtp_password__startswith"),
        ("integration", "pin__gt"),
        ("integration", "config__icontains"),
        ("integration", "login"),
        ("integration", "coupon__secret__exact"),
        ("integration", "coupon_id__gt"),
        ("integration", "account"),
        ("integration", "prefix"),
        ("hook", "integration__api_key"),
        ("hook", "integration__login__key"),
        ("coupon", "pk__startswith"),
        ("setting", "value__startswith"),
    ],
)
def test_a_secret_cannot_be_filtered_by(admin, model, name):
    refusal = admin.refusal(f"office.{model}", filters={name: "S"})
    assert "You cannot filter by" in refusal and "SECRET" not in refusal


def test_a_secret_cannot_be_searched(admin):
    assert admin.keys("office.integration", query="mail") == [1]
    found = admin.search("office.integration", query="SECRET")
    assert found["rows"] == []
    assert found["not_searched"] == ["api_key", "config", "coupon__secret"]
    assert not admin.models()["office.hook"]["searchable"]
    assert "cannot search" in admin.refusal("office.hook", query="SECRET")
    assert admin.refusal("office.lookup", query="SECRET") == admin.refusal(
        "office.lookup", query="x"
    )


def test_a_list_is_not_sorted_by_a_secret(admin):
    assert admin.keys("office.hook") == [3, 2, 1]


def test_the_log_leaves_out_entries_that_may_name_a_secret(admin):
    found = admin.search("admin.logentry")
    assert [row["object_repr"] for row in found["rows"]] == ["Cups", "Acme"]
    assert found["count"] == 2 and "left_out" in found
    assert admin.keys("admin.logentry", query="SECRET") == []
    assert admin.call("admin_get", {"model": "admin.logentry", "pk": 1}).is_error
    assert len(admin.get("auth.user", 1)["inlines"]["log entries"]) == 2


def test_an_excluded_model_is_left_out_wherever_it_would_be_shown(chosen):
    assert not {"office.supplier", "office.vendor"} & set(chosen.models())
    assert "acme" not in chosen.everything().lower()
    row = chosen.search("office.invoice")["rows"][0]
    assert (row["title"], row["supplier"], row["seller"]) == ("Hats, red", HIDDEN, HIDDEN)
    assert "You cannot filter by" in chosen.refusal("office.invoice", filters={"supplier": 1})


def test_only_the_secrets_that_are_asked_for_are_shown(chosen):
    assert chosen.keys("office.coupon", filters={"secret__endswith": "n"}) == ["SECRET-coupon"]
    assert chosen.get("office.coupon", "SECRET-coupon")["title"] == "Spring"
    assert chosen.keys("sessions.session") == ["SECRET-session"]
    assert chosen.search(TOKENS.lower())["rows"][0]["key"] == "SECRET-token-0123456789"
    (row,) = chosen.search("office.integration", query="SECRET-nested")["rows"]
    assert row["config"]["smtp"] == {"password": "SECRET-nested"}
    assert row["api_key"] == HIDDEN
    assert not {"knox.authtoken", "otp_totp.totpdevice"} & set(chosen.models())


@pytest.mark.parametrize(
    ("flag", "pattern", "nearest"),
    [
        ("--except", "authtokens.token", "authtoken.Token"),
        ("--show-secrets", "office.coupon.secrets", "office.Coupon.secret"),
    ],
)
def test_a_pattern_that_matches_nothing_stops_the_start(tmp_path_factory, flag, pattern, nearest):
    environment = serving.environment(tmp_path_factory)
    done = run(*SERVE, *serving.FLAGS, flag, pattern, cwd=serving.FOLDER, env=environment)
    assert done.returncode == 2
    assert f"{flag} {pattern!r} matches nothing. The nearest is {nearest}." in done.stderr


def test_the_other_commands_take_show_secrets(tmp_path_factory):
    flags = [*serving.FLAGS, "--show-secrets", "office.coupon"]
    where = {"cwd": serving.FOLDER, "env": serving.environment(tmp_path_factory)}
    command = [sys.executable, "-m", "mcpgreen"]
    called = run(*command, "call", *flags, "admin_search", "model=office.coupon", **where)
    assert "SECRET-coupon" in called.stdout
    entry = json.loads(run(*command, "config", *flags, **where).stdout)["mcpServers"]["office"]
    assert "--show-secrets office.coupon" in " ".join(entry["args"])


def test_watched_fields_behave_as_before_in_the_sites_own_code(tmp_path_factory):
    program = """
import pickle
from django import VERSION
from mcpgreen import Server
from mcpgreen.contrib import django
django.expose_admin(Server("office"), user="root", show_secrets="office.coupon")
from office.models import Integration
row = Integration.objects.defer("api_key").get()
assert row.get_deferred_fields() == {"api_key"} and row.api_key == "SECRET-api-key"
row.api_key = "new"
assert pickle.loads(pickle.dumps(row)).api_key == "new"
del row.api_key
assert row.api_key == "SECRET-api-key"
# Django 2 keeps only the field's name.
descriptor = Integration.api_key
assert (getattr(descriptor, "field_name", None) or descriptor.field.name) == "api_key"
assert row.login.key.startswith("SECRET")
row.login_id = None
# Django 2 itself leaves the cache alone.
assert Integration.login.is_cached(row) == (VERSION < (3,))
"""
    environment = serving.environment(tmp_path_factory)
    done = run(sys.executable, "-c", program, cwd=serving.FOLDER, env=environment)
    assert done.returncode == 0, done.stderr


def test_names_are_judged_by_their_words():
    secrets = """
        api_key apiKey APIKey X-API-Key apikey smtp_password email_box_pass password2 dbpassword
        password_hash client_secret secret_key_base aws_secret_access_key token
        refresh_token accesstoken api_tokens stripe_key private_key_pem otp_seed _backup_codes pin
        Authorization sentry_dsn session_id session_key credentials_json connection_string pwd
    """.split()  # noqa: SIM905
    others = """
        author authority max_tokens prompt_tokens sort_key cache_key public_key foreign_key s3_key
        passengers passport bypass compass pass_rate boarding_pass token_count token_type tokenizer
        has_password password_changed_at keyword keyboard monkey secretary shipping pinned spin
        auth_provider zip_code status_code random_seed key name id
    """.split()  # noqa: SIM905
    assert [name for name in secrets if not is_secret_name(name)] == []
    assert [name for name in others if is_secret_name(name)] == []


@pytest.mark.parametrize(
    "text",
    [
        '{"db": {"password": "@"}}',
        "Called with {'api_key': '@', 'page': 2}",
        'url="https://example.com/?page=2&access_token=@"',
        "redis://:@@localhost/0",
        "Authorization: Bearer @",
        "DB_PASSWORD = @",
        "<user>ann</user><password>@</password>",
        "DEBUG=1\nSECRET_KEY=@\n",
    ],
)
def test_a_named_secret_in_text_is_blanked(text):
    assert blank_inside(text.replace("@", "hunter2", 1)) == text.replace("@", HIDDEN, 1)


def test_prose_and_long_texts_pass_unchanged():
    for text in ("Forgot my password: please help", '{"a":1}', "a=" * 50_000, "://a:" * 50_000):
        assert blank_inside(text) == text
