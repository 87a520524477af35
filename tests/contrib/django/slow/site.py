"""The site's URLs, and a server with a tool that needs no database."""

import os
import threading

from django.contrib import admin
from django.contrib.auth.models import Group, User
from django.core.management import call_command
from django.http import JsonResponse
from django.urls import path
from rest_framework.authtoken.models import Token

from mcpgreen import Server


def place():
    return "hub" if threading.get_native_id() == os.getpid() else "thread"


def groups(request):
    return JsonResponse({"groups": Group.objects.count(), "on": place()})


def fill():
    call_command("migrate", verbosity=0)
    ann = User.objects.create(username="ann", is_staff=True, is_superuser=True)
    Token.objects.create(key="ann", user=ann)
    Group.objects.create(name="Clerks")


urlpatterns = [path("admin/", admin.site.urls), path("groups/", groups)]
server = Server("slow")
server.tool(name="quick")(lambda: "quick")
