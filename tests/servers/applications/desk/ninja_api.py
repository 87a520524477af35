"""Views of Ninja's, one of which defeats its generator."""

from typing import Any

from django.contrib.auth.models import AnonymousUser, User
from ninja import ModelSchema, NinjaAPI, Schema
from ninja.security import HttpBearer
from shop.models import Order

from desk.apis import done


class Bearer(HttpBearer):
    def authenticate(self, request, token):
        return User.objects.filter(username=token.partition(":")[0]).first()


class OrderSchema(ModelSchema):
    class Meta:
        model = Order
        fields = ["item"]


class Opaque:
    pass


class Indescribable(Schema):
    model_config = {"arbitrary_types_allowed": True}
    thing: Opaque


def write(request) -> Any:
    done.append("ninja")
    return {"done": len(done)}


api = NinjaAPI()
for key, auth in {
    "session": None,
    "bearer": Bearer(),
    "optional": [Bearer(), lambda request: AnonymousUser()],
    "lenient": [Bearer(), lambda request: True],
}.items():
    api.delete(f"/{key}", auth=auth, operation_id=key)(write)
api.get("/orders", response=list[OrderSchema], operation_id="ninja_orders")(lambda request: [])
api.get("/odd", response=Indescribable, operation_id="ninja_odd")(lambda request: None)
