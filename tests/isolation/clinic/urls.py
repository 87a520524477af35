import uuid

from django.contrib import admin
from django.urls import path
from django.views.decorators.cache import cache_page
from rest_framework.decorators import api_view
from rest_framework.response import Response

from clinic.models import Record


@api_view(["GET"])
def records(request):
    markers = Record.objects.filter(owner=request.user.pk).values_list("marker", flat=True)
    return Response({"markers": list(markers), "found": request.found, "made": uuid.uuid4()})


urlpatterns = [
    path("admin/", admin.site.urls),
    path("api/records/", records),
    path("api/cached/", cache_page(60)(records)),
]
