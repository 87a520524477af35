import _thread
import contextlib
import io
import os
import zipfile
from importlib import import_module

from django.contrib import auth, messages
from django.contrib.auth.backends import ModelBackend
from django.core.cache import cache
from django.core.exceptions import SuspiciousOperation
from django.core.mail import mail_admins
from django.db import connection, transaction
from django.db.models import F, Max, Sum
from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect
from django.template import RequestContext, Template
from django.utils import timezone

from depot import models

MESSAGES = """<ul class=messages>{% for each in messages %}
    <li class="{{ each.tags }}">{{ each }}</li>{% endfor %}</ul>"""


def page(request, body, **values):
    template = Template(f"<!doctype html><title>Depot</title>{MESSAGES}<main>{body}</main>")
    return HttpResponse(template.render(RequestContext(request, values)))


def middleware(get_response):
    def handle(request):
        if request.session.get("is_idle"):
            auth.logout(request)
            return redirect("/admin/login/")
        if request.GET.get("middleware") == "before":
            models.Catalog.objects.create()
        response = get_response(request)
        if request.GET.get("middleware") == "after":
            models.Catalog.objects.create()
        return response

    return handle


class OnlyPermissions:
    def get_user(self, user_id):
        return None


class NoBob(ModelBackend):
    def get_user(self, user_id):
        user = super().get_user(user_id)
        return None if user.username == "bob" else user


def desk(request):
    if request.method == "POST":
        request.session["note"] = request.POST["note"]
        messages.success(request, f"Noted {request.POST['note']}.")
        return redirect(request.path)
    if "idle" in request.GET:
        request.session["is_idle"] = True
    if "cycle" in request.GET:
        request.session.cycle_key()
    body = """<p>Hello {{ user }} at {{ request.build_absolute_uri }} on {{ thread }} thread.
        <p>Your note is {{ request.session.note|default:"empty" }}.
        <form method=post>{% csrf_token %}<input name=note><button>Keep</button></form>
        <a href="/staff/do/create/">Add a catalog</a>"""
    return page(request, body, thread="the main" if _thread.get_native_id() == os.getpid() else "a")


def run_sql(sql, *rows):
    with connection.cursor() as cursor:
        return cursor.executemany(sql, rows) if rows else cursor.execute(sql)


def composed():
    sql = import_module(f"{connection.Database.__name__}.sql")
    run_sql(sql.SQL("INSERT INTO {} DEFAULT VALUES").format(sql.Identifier("depot_catalog")))


def in_a_transaction():
    with transaction.atomic():
        list(models.Order.objects.select_for_update())
        with transaction.atomic():
            models.Catalog.objects.create()


def catching(request, kind):
    try:
        models.Catalog.objects.create()
    except kind:
        messages.error(request, "That has failed.")
        with contextlib.suppress(kind):
            mail_admins("Failed", "That has failed.")


def save_profile(request, **changes):
    profile = request.user.profile
    vars(profile).update(changes, last_seen=timezone.now())
    profile.save()


ACTS = {
    "create": lambda request: models.Catalog.objects.create(),
    "worklog": lambda request: models.WorkLog.objects.create(),
    "training": lambda request: models.TrainingSession.objects.create(),
    "update": lambda request: models.Order.objects.update(total=F("total") + 1),
    "delete": lambda request: models.Payment.objects.all().delete(),
    "bulk": lambda request: models.Catalog.objects.bulk_create([models.Catalog(pk=999)]),
    "raw": lambda request: run_sql("/* tidy */ update depot_order set total = 0"),
    "many": lambda request: run_sql("INSERT INTO depot_catalog VALUES (%s)", [901], [902]),
    "unmodelled": lambda request: run_sql("INSERT INTO tally VALUES (1)"),
    "bytes": lambda request: run_sql(b"INSERT INTO depot_catalog DEFAULT VALUES"),
    "composed": lambda request: composed(),
    "archive": lambda request: models.Catalog.objects.using("archive").create(),
    "atomic": lambda request: in_a_transaction(),
    "caught": lambda request: catching(request, Exception),
    "bare": lambda request: catching(request, BaseException),
    "motto": lambda request: save_profile(request, motto="Onward"),
    "cache": lambda request: cache.set("visited", True),
    "session": lambda request: request.session.update({"visited": True}),
    "seen": lambda request: models.Profile.objects.update(last_seen=timezone.now()),
    "saved": save_profile,
}


def do(request, act):
    ACTS[act](request)
    return page(request, "<p>Done.")


def stream(request):
    def lines():
        yield "first\n"
        models.Catalog.objects.create()
        yield "second\n"

    return StreamingHttpResponse(lines(), content_type="text/plain")


def crash(request, how):
    raise SuspiciousOperation("No.") if how == "suspicious" else KeyError("no")


def tokenless(request):
    return page(request, "<form method=post><input name=note><button>Keep</button></form>")


def carriers(request, how):
    rows = models.Carrier.objects.order_by(request.GET.get("sort", "pk"))
    if "q" in request.GET:
        rows = rows.filter(**{f"{request.GET['by']}__startswith": request.GET["q"]})
    if how == "csv":
        lines = (f"{each.name},{each.api_key}\n" for each in rows)
        return StreamingHttpResponse(lines, content_type="text/csv")
    if how == "zip":
        with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("carriers", str([getattr(each, request.GET["of"]) for each in rows]))
        return HttpResponse(data.getvalue(), content_type="application/zip")
    if how == "message":
        messages.info(request, f"Acme uses {rows[0].api_key} now.")
        return HttpResponse("Later.", content_type="text/plain")
    shown = {
        "records": lambda: [f"{each.name} {each.api_key}" for each in rows],
        "names": lambda: [each.name for each in rows],
        "values": lambda: list(rows.values_list("name", "api_key")),
        "annotated": lambda: [(each.name, each.it) for each in rows.annotate(it=F("api_key"))],
        "aggregate": lambda: rows.aggregate(Max("name"), it=Max("api_key")).values(),
    }[how]()
    return page(request, "{% for each in shown %}<p>{{ each }}{% endfor %}", shown=shown)


def payments(request, how):
    if how == "raw":
        with connection.cursor() as cursor:
            cursor.execute("SELECT amount FROM depot_payment")
            return page(request, "{{ shown }}", shown=cursor.fetchall())
    orders = models.Order.objects.select_related("customer")
    shown = {
        "records": lambda: [each.amount for each in models.Payment.objects.all()],
        "joined": lambda: list(models.Order.objects.values_list("payment__amount")),
        "total": lambda: models.Payment.objects.aggregate(Sum("amount")),
        "count": lambda: models.Payment.objects.filter(amount__gt=500).count(),
        "exists": lambda: models.Payment.objects.exists(),
        "length": lambda: len(models.Payment.objects.all()),
        "filter": lambda: list(orders.filter(payment__amount__gt=500)),
        "exclude": lambda: list(orders.exclude(payment__amount__gt=500)),
        "order": lambda: list(orders.order_by("-payment__amount")),
    }[how]()
    return page(request, "{{ shown }}", shown=shown)


def receipts(request):
    orders = models.Order.objects.exclude(receipt="").filter(title__contains=request.user)
    body = "{% for each in orders %}<a href='{{ each.receipt.url }}'>Receipt</a>{% endfor %}"
    return page(request, body, orders=orders)


def data(request, **arguments):
    return HttpResponse('{"size": 7}', content_type="application/json")
