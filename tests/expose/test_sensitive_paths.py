"""Which paths are taken for those that sign in, or that handle credentials."""

import pytest

from mcpgreen.expose.sensitive_paths import is_credential_path, is_sign_in_path


@pytest.mark.parametrize(
    "path", ["/login", "/accounts/login/", "/users/sign_in", "/Account/LogOn", "/wp-login.php"]
)
def test_sign_in_paths(path):
    assert is_sign_in_path(path)
    assert not is_credential_path(path)


@pytest.mark.parametrize(
    "path",
    ["/logout", "/users/sign-out", "/password_change/", "/resetmypassword/form", "/me/2fa/setup"],
)
def test_credential_paths(path):
    assert is_credential_path(path)
    assert not is_sign_in_path(path)


@pytest.mark.parametrize("path", ["/", "/blog/index", "/catalog/outlet", "/design/in", "/authors"])
def test_other_paths(path):
    assert not is_sign_in_path(path)
    assert not is_credential_path(path)
