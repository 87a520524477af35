"""Views of REST framework's, some of which defeat their generators."""

import os
from importlib.util import find_spec
from urllib.parse import parse_qs

from django.core.cache import cache
from django.urls import path
from drf_spectacular.utils import extend_schema
from drf_yasg.utils import swagger_auto_schema
from rest_framework import generics, serializers, views
from rest_framework.response import Response
from shop.access import Machine
from shop.models import Key, Line, Order

done = []
READERS = {
    "get": lambda request: request.query_params.get("status"),
    "copy": lambda request: request.query_params.copy().get("status"),
    "cast": lambda request: dict(request.query_params).get("status"),
    "list": lambda request: request.query_params.getlist("status"),
    "flag": lambda request: "status" in request.query_params,
    "all": lambda request: request.query_params.dict(),
    "raw": lambda request: parse_qs(request.META["QUERY_STRING"]),
}


class Reads(views.APIView):
    def get(self, request, how):
        return Response({"read": READERS[how](request)})

    def post(self, request, how):
        done.append(request.query_params.get("status"))
        return Response({"done": len(done)}, 201)


class Who(views.APIView):
    def get(self, request):
        key = f"who {request.headers.get('Authorization')}"
        return Response({"user": cache.get_or_set(key, request.user.username or "visitor")})


class Done(views.APIView):
    def get(self, request):
        return Response({"done": len(done)})


class OrderSerializer(serializers.ModelSerializer):
    class Meta:
        model = Order
        fields = ["item"]


class LineSerializer(serializers.ModelSerializer):
    order = OrderSerializer()

    class Meta:
        model = Line
        fields = ["order"]


def lines_with(field):
    meta = type("Meta", (), {"model": Line, "fields": ["order"]})
    serializer = type("Serializer", (serializers.ModelSerializer,), {"Meta": meta, "order": field})
    meta.ref_name = None
    return generics.ListAPIView.as_view(queryset=Line.objects.all(), serializer_class=serializer)


class PersonalSerializer(serializers.ModelSerializer):
    class Meta:
        model = Key
        fields = ["id"]

    def get_fields(self):
        return super().get_fields() if self.context["request"].user.email else {}


class Orders(generics.ListAPIView):
    queryset = Order.objects.order_by("pk")
    serializer_class = OrderSerializer


class Lines(generics.ListAPIView):
    serializer_class = LineSerializer

    def get_queryset(self):
        return Line.objects.filter(order__owner=self.request.user)


class Personal(generics.ListAPIView):
    queryset = Key.objects.all()
    serializer_class = PersonalSerializer


class Documented(views.APIView):
    @swagger_auto_schema(responses={200: OrderSerializer(many=True)})
    def get(self, request):
        return Response([])


class Extended(views.APIView):
    @extend_schema(responses={200: OrderSerializer(many=True)})
    def get(self, request):
        return Response([])


class Unmade(Who):
    def __init__(self, needed):
        pass


urlpatterns = [
    path("reads/<how>/", Reads.as_view()),
    path("who/", Who.as_view()),
    path("machine/", Who.as_view(authentication_classes=[Machine])),
    path("done/", Done.as_view()),
    path("orders/", Orders.as_view()),
    path("lines/", Lines.as_view()),
    path("by_source/", lines_with(serializers.CharField(source="order.item"))),
    path("by_slug/", lines_with(serializers.SlugRelatedField("item", read_only=True))),
    path("by_name/", lines_with(serializers.StringRelatedField())),
    path("by_key/", lines_with(serializers.PrimaryKeyRelatedField(read_only=True))),
    path("documented/", Documented.as_view()),
    path("extended/", Extended.as_view()),
    path("personal/", Personal.as_view()),
    path("personal_too/", Personal.as_view()),
    path("unmade/", Unmade.as_view()),
]
if find_spec("ninja"):
    from desk.ninja_api import api

    urlpatterns.append(path("ninja/", api.urls))
# Enough for the server to list its search before the document is ready.
copies = range(int(os.environ.get("COPIES", 0)))
urlpatterns += [path(f"copy{number}/", Personal.as_view()) for number in copies]
