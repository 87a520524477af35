import os
import time

from django.conf import settings
from django.contrib import admin
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import include, path
from rest_framework import routers, serializers, viewsets
from rest_framework.response import Response

from shop.access import Machine, key_of
from shop.models import Order


def wait_for_the_test():
    while "GATE" in os.environ and not os.path.exists(os.environ["GATE"]):
        time.sleep(0.01)


class OrderSerializer(serializers.ModelSerializer):
    class Meta:
        model = Order
        fields = ["id", "item", "state"]

    def get_fields(self):
        wait_for_the_test()
        return super().get_fields()


class Orders(viewsets.ModelViewSet):
    """What customers have bought."""

    queryset = Order.objects.none()
    serializer_class = OrderSerializer
    filterset_fields = {"item": ["exact", "icontains", "in"]}

    def get_queryset(self):
        return Order.objects.filter(owner=self.request.user.pk)

    def perform_create(self, serializer):
        if serializer.save(owner=self.request.user).item == "bomb":
            raise RuntimeError("hunter2")


class Payroll(viewsets.ViewSet):
    authentication_classes = [Machine]

    def list(self, request):
        return HttpResponse("hunter2")


class Loose(viewsets.ViewSet):
    def create(self, request, version=None):
        return Response([request.query_params.dict(), request.data, version])


class Scan(serializers.Serializer):
    name = serializers.CharField()
    page = serializers.FileField()


class Scans(viewsets.GenericViewSet):
    serializer_class = Scan

    def create(self, request, version=None):
        return Response(request.data["page"].read().decode())


def ninja_urls():
    from ninja import NinjaAPI, Schema
    from ninja.errors import HttpError
    from ninja.security import HttpBearer, django_auth

    class Bearer(HttpBearer):
        def authenticate(self, request, token):
            key = key_of(token)
            if key and request.method != "GET" and not key.may_write:
                raise HttpError(403, "This key may only read.")
            return key and key.user

    class New(Schema):
        item: str

    class Shown(New):
        id: int

    ways = {"bearer": [Bearer()], "optional": [Bearer(), lambda request: -1]}
    api = NinjaAPI(auth=ways.get(os.environ.get("NINJA_AUTH"), [django_auth, Bearer()]))

    @api.get("/orders/", response=list[Shown], operation_id="orders_list")
    def orders(request):
        return Order.objects.filter(owner=request.auth)

    @api.get("/orders/{id}/", response=Shown, operation_id="orders_retrieve")
    def order(request, id: str):
        return get_object_or_404(Order, owner=request.auth, id=id)

    @api.post("/orders/", response=Shown, operation_id="orders_create")
    def create(request, new: New):
        made = Order.objects.create(owner=request.auth, item=new.item)
        if new.item == "bomb":
            raise RuntimeError("hunter2")
        return made

    return api.urls


router = routers.DefaultRouter()
router.register("orders", Orders, "order")
for number in range(int(os.environ.get("COPIES", 0))):
    router.register(f"copy{number}", Orders, f"copy{number}")
if "PAYROLL" in os.environ:
    router.register("payroll", Payroll, "payroll")
if "LOOSE" in os.environ:
    router.register("loose", Loose, "loose")
    router.register("scans", Scans, "scans")
urlpatterns = [
    path("admin/", admin.site.urls),
    path("api/orders/everything/", lambda request, mode: HttpResponse("hunter2"), {"mode": 1}),
    path(
        "<version>/" if "VERSIONS" in os.environ else "api/",
        ninja_urls() if settings.GENERATOR == "ninja" else include(router.urls),
    ),
]
