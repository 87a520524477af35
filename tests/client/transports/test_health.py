"""The state machine of a session's health, and the back-off, by themselves."""

import pytest

from mcpgreen import ConnectionFailed
from mcpgreen.client.transports.health import Backoff, Health, HealthEvent, SessionHealth

EVENTS = ["FAILED", "CONFIRMED", "SUPERSEDED", "TOKEN_CHANGED", "REJECTED", "ENDED"]
# The state after each of those events. "-" is no change, and "!" also starts a recovery.
TABLE = {
    "HEALTHY": "SUSPECT!  -        OUTDATED  EXPIRED!  FORGOTTEN!  LOST",
    "SUSPECT": "-         HEALTHY  OUTDATED  EXPIRED!  FORGOTTEN!  LOST",
    "OUTDATED": "EXPIRED! -        -         EXPIRED!  FORGOTTEN!  REPLACED",
    "EXPIRED": "-         -        -         -         FORGOTTEN!  REPLACED",
    "FORGOTTEN": "-       -        -         -         -           REPLACED",
    "LOST": "-            -        -         -         -           -",
    "REPLACED": "-        -        -         -         -           -",
}


@pytest.mark.parametrize("state", Health)
def test_every_transition(state):
    for event in HealthEvent:
        expected = TABLE[state.name].split()[EVENTS.index(event.name)]
        health, recoveries = SessionHealth(), []
        health.state, health.on_trouble = state, lambda seen=recoveries: seen.append(1)
        health.report(event)
        assert health.state.name == expected.rstrip("!").replace("-", state.name), event
        assert len(recoveries) == expected.count("!"), event


def test_a_success_does_not_cancel_a_later_failure():
    health = SessionHealth()
    health.report(HealthEvent.FAILED, ConnectionFailed("down"))
    failures_before = health.failures
    health.report(HealthEvent.FAILED)
    health.confirm(failures_before)
    assert (health.state, str(health.error)) == (Health.SUSPECT, "down")
    health.confirm(health.failures)
    assert (health.state, health.error) == (Health.HEALTHY, None)


def test_the_first_reason_for_the_end_is_kept():
    health = SessionHealth()
    health.report(HealthEvent.FAILED, ConnectionFailed("down"))
    assert health.end_reason is None
    health.report(HealthEvent.ENDED, ConnectionFailed("exited"))
    health.report(HealthEvent.ENDED, ConnectionFailed("closed"))
    health.confirm(health.failures)
    assert str(health.end_reason) == str(health.error) == "exited"


def test_a_back_off_doubles_up_to_its_limit():
    delays = [Backoff(0.5, 5).delay(retries) for retries in (0, 1, 2, 3, 4, 10**6)]
    assert delays == [0.5, 1, 2, 4, 5, 5]
