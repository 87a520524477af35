"""A Celery app that knows nothing of mcpgreen."""

import datetime
import enum
import os
import time
import uuid
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Optional

from celery import Celery, chain, shared_task
from celery.backends.redis import RedisBackend
from celery.exceptions import Ignore, Reject
from pydantic import BaseModel, Field, SecretStr, field_validator

app = Celery("shop", broker=os.environ["CELERY_BROKER_URL"])
app.conf.broker_connection_retry_on_startup = True
# Otherwise a job that ends while Redis is down has ConnectionError as its result.
app.conf.result_backend_always_retry = True
app.conf.worker_lost_wait = 0.1
app.conf.task_ignore_result = os.environ.get("IGNORE") == "1"
FOLDER = Path(os.environ["FOLDER"])
CARD = "4111-1111"


@dataclass
class Address:
    street: str
    floor: int = 0


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Payment(BaseModel):
    holder: str = Field(validation_alias="cardHolder")
    pin: SecretStr
    amount: int

    @field_validator("amount")
    @classmethod
    def in_cents(cls, amount):
        return amount * 100


class Parcel(BaseModel):
    id: uuid.UUID
    carrier: str = "post"


def note(mark):
    with open(FOLDER / "runs", "a") as runs:
        runs.write(f"{mark}\n")


def wait_for(mark):
    while not (FOLDER / mark).exists():
        time.sleep(0.02)


@app.task
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@shared_task
def ship(day: datetime.date, price: Decimal, to: Address, speed: Speed = Speed.SLOW):
    return {"next": day + datetime.timedelta(1), "twice": price * 2, "to": to, "speed": speed}


@app.task(bind=True)
def hold(self, mark: str):
    """Work until a file appears."""
    note(mark)
    self.update_state(state="PROGRESS", meta={"current": 1, "total": 4, "status": "Packing"})
    wait_for(mark)
    return mark


@app.task(acks_late=True)
def hold_silently(mark: str):
    note(mark)
    wait_for(mark)
    return mark


@app.task(bind=True, autoretry_for=(OSError,), max_retries=2, default_retry_delay=0.1)
def flaky(self, failures: int):
    """Fail at first."""
    if self.request.retries < failures:
        raise OSError("The password is hunter2.")
    return self.request.retries


@app.task
def forgetful(fails: bool):
    if fails:
        raise ValueError("Out of stock.")
    return "Done"


@app.task
def refuse():
    raise ValueError("Out of stock.")


@app.task(bind=True)
def give_up(self):
    self.update_state(state="FAILURE", meta={"reason": "hunter2"})
    raise Ignore


@app.task(bind=True)
def vanish(self):
    raise Ignore


@app.task(bind=True)
def statement(self, mark: str, fails: bool = False):
    """Show a card's number in progress, and then in the result or the error."""
    note(mark)
    self.update_state(state="PROGRESS", meta={"current": 1, "status": f"Reading {CARD}"})
    wait_for(mark)
    if fails:
        raise ValueError(f"{CARD} is blocked.")
    return {"card": CARD, "owes": Decimal("1.10")}


@app.task(backend=RedisBackend(app=app, url=os.environ["CELERY_BROKER_URL"][:-1] + "1"))
def elsewhere():
    return "from its own backend"


@app.task(acks_late=True)
def put_back(mark: str):
    note(mark)
    if (FOLDER / "runs").read_text().split().count(mark) == 1:
        raise Reject(requeue=True)
    return "at the second go"


@app.task(bind=True)
def say_retry(self):
    self.update_state(state="RETRY", meta={"attempt": 1})
    raise Ignore


@app.task(bind=True)
def hand_on(self, mark: str):
    stored = {"ignore_result": False}
    return self.replace(chain(hold.si(mark).set(**stored), add.si(1, 2).set(**stored)))


@app.task
def long_text(length: int):
    return "x" * length


@app.task
def crash():
    os._exit(1)


@app.task(bind=True)
def work(self, mark: str, seconds: float):
    note(mark)
    self.update_state(state="PROGRESS", meta={"current": 0, "total": 1})
    time.sleep(seconds)
    return mark


@app.task(pydantic=True)
def pay(payment: Payment):
    return f"{payment.holder} {payment.pin.get_secret_value()} {payment.amount}"


@app.task(pydantic=True)
def track(parcel: Parcel):
    return type(parcel.id).__name__


@app.task
def track_all(parcels: list[Parcel]):
    return parcels[0]["carrier"]


@app.task(bind=True)
def say(self, state, meta):
    self.update_state(state=state, meta=meta)
    raise Ignore


@app.task
def pay_plainly(payment: Payment):
    return f"{sorted(payment)} {payment['amount']}"


@app.task(pydantic=True)
def pay_all(payments: list[Payment]):
    return pay_plainly(payments[0])


@app.task(pydantic=True, bind=True, autoretry_for=(OSError,))
def pay_maybe(self, payment: Optional[Payment] = None):
    return f"{payment.holder} {payment.amount}"
