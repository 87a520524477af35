from django.conf import settings
from django.conf.urls.i18n import i18n_patterns
from django.contrib import admin
from django.contrib.auth.views import LogoutView, PasswordChangeView
from django.shortcuts import redirect
from django.urls import path, re_path
from django.views.decorators.cache import cache_page

from depot import views

urlpatterns = [
    path("admin/", admin.site.urls),
    path("staff/", views.desk, name="desk"),
    path("staff/cached/", cache_page(60)(views.desk)),
    path("staff/do/<act>/", views.do),
    path("staff/onward/", lambda request: redirect("/staff/do/create/")),
    path("staff/stream/", views.stream),
    path("staff/crash/<how>/", views.crash),
    path("staff/tokenless/", views.tokenless),
    path("staff/carriers/<how>/", views.carriers),
    path("staff/payments/<how>/", views.payments),
    path("staff/receipts/", views.receipts),
    path("staff/abmelden/", LogoutView.as_view()),
    path("staff/kennwort/", PasswordChangeView.as_view()),
    re_path(r"^old/\d+/(?:page/(?P<page>[0-9]+)/)?$", views.data),
    re_path(r"^api/(?P<name>.+)$", views.data),
]
if getattr(settings, "HAS_LANGUAGES", False):
    urlpatterns = i18n_patterns(*urlpatterns)
