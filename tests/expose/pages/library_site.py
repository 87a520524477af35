"""A site whose forms are all written by libraries: Django's under /, and Flask's under /flask/.

Run it with a folder for its databases. Every visitor is signed in as its one superuser.
"""

import datetime
import sys
from pathlib import Path

import django
import flask
import flask_admin
import flask_admin.contrib.sqla
import flask_sqlalchemy
import flask_wtf
import flask_wtf.file
import wtforms
from django.conf import settings
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.serving import make_server

FOLDER = Path(sys.argv[1])
NOTES = "\nFirst line\r\n  <second> & “third”\n"
CALLBACK = "http://127.0.0.1/callback"
urlpatterns = []


def signed_in(get_response):
    from django.contrib.auth.models import User

    def middleware(request):
        request.user = User.objects.get(username="ann")
        return get_response(request)

    return middleware


def configure_django():
    contrib = ["admin", "auth", "contenttypes", "sessions", "messages", "staticfiles"]
    processors = [
        "django.template.context_processors.request",
        "django.contrib.auth.context_processors.auth",
        "django.contrib.messages.context_processors.messages",
    ]
    settings.configure(
        DEBUG=True,
        SECRET_KEY="for tests",
        ROOT_URLCONF=__name__,
        STATIC_URL="/static/",
        USE_TZ=False,
        DEFAULT_AUTO_FIELD="django.db.models.AutoField",
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": FOLDER / "d.db"}},
        INSTALLED_APPS=[
            *(f"django.contrib.{name}" for name in contrib),
            "rest_framework",
            "oauth2_provider",
        ],
        MIGRATION_MODULES=dict.fromkeys([*contrib, "oauth2_provider"]),
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.contrib.messages.middleware.MessageMiddleware",
            f"{__name__}.signed_in",
            "django.middleware.csrf.CsrfViewMiddleware",
        ],
        TEMPLATES=[
            {
                "BACKEND": "django.template.backends.django.DjangoTemplates",
                "APP_DIRS": True,
                "OPTIONS": {"context_processors": processors},
            }
        ],
        OAUTH2_PROVIDER={"PKCE_REQUIRED": False},
    )
    django.setup()


def django_models():
    from django.db import models

    class Named(models.Model):
        name = models.CharField(max_length=50)

        class Meta:
            abstract = True
            app_label = "auth"
            ordering = ("pk",)

        def __str__(self):
            return self.name

    class Customer(Named):
        pass

    class Tag(Named):
        pass

    class Order(Named):
        customer = models.ForeignKey(Customer, models.CASCADE)
        state = models.CharField(max_length=1, choices=[("o", "Open"), ("p", "Paid")], default="o")
        post = models.CharField(max_length=1, choices=[("a", "Air"), ("s", "Sea")], default="s")
        placed = models.DateTimeField(default=datetime.datetime(2024, 5, 6, 7, 8))
        is_gift = models.BooleanField(default=True)
        is_checked = models.BooleanField(null=True)
        notes = models.TextField(blank=True)
        extras = getattr(models, "JSONField", models.TextField)(default=dict, blank=True)
        invoice = models.FileField(blank=True)
        tags = models.ManyToManyField(Tag, blank=True)

    class Line(Named):
        order = models.ForeignKey(Order, models.CASCADE)
        quantity = models.IntegerField(default=1)
        is_wrapped = models.BooleanField(default=True)

    class Remark(Named):
        order = models.ForeignKey(Order, models.CASCADE)

    return Customer, Tag, Order, Line, Remark


def django_site():
    configure_django()
    from django.contrib import admin
    from django.contrib.auth.models import User
    from django.contrib.staticfiles.handlers import StaticFilesHandler
    from django.core.management import call_command
    from django.core.wsgi import get_wsgi_application
    from django.urls import include, path
    from oauth2_provider.models import Application
    from rest_framework import filters, routers, serializers, viewsets

    Customer, Tag, Order, Line, Remark = django_models()

    class Lines(admin.TabularInline):
        model = Line
        extra = 0

    class Remarks(admin.StackedInline):
        model = Remark
        extra = 1

    class OrderSerializer(serializers.ModelSerializer):
        class Meta:
            model = Order
            fields = "__all__"

    class Orders(viewsets.ModelViewSet):
        queryset = Order.objects.all()
        serializer_class = OrderSerializer
        filter_backends = (filters.SearchFilter,)
        search_fields = ("name",)

    admin.site.register(Customer, search_fields=["name"], list_per_page=2)
    admin.site.register(
        Order,
        inlines=[Lines, Remarks],
        autocomplete_fields=["customer"],
        filter_horizontal=["tags"],
        radio_fields={"post": admin.HORIZONTAL},
        list_display=["name", "state", "is_gift"],
        list_editable=["state", "is_gift"],
        list_filter=["state"],
        search_fields=["name"],
    )
    router = routers.SimpleRouter()
    router.register("orders", Orders)
    urlpatterns.append(path("admin/", admin.site.urls))
    urlpatterns.append(path("api/", include(router.urls)))
    urlpatterns.append(path("o/", include("oauth2_provider.urls")))

    call_command("migrate", run_syncdb=True, verbosity=0)
    ann = User.objects.create(username="ann", is_staff=True, is_superuser=True)
    customers = [Customer.objects.create(name=name) for name in ("Acme", "Bolt", "Crux")]
    tags = [Tag.objects.create(name=name) for name in ("Red", "Green", "Blue")]
    for name in ("Hats", "Café"):
        order = Order.objects.create(
            name=name, customer=customers[0], notes=NOTES, extras={"a": [1]}, invoice="old.pdf"
        )
        order.tags.add(tags[0])
        Line.objects.create(order=order, name="Felt")
    Application.objects.create(
        name="Till",
        user=ann,
        client_id="till",
        client_type="public",
        authorization_grant_type="authorization-code",
        redirect_uris=CALLBACK,
    )
    return StaticFilesHandler(get_wsgi_application())


class Address(wtforms.Form):
    city = wtforms.StringField()


class Survey(flask_wtf.FlaskForm):
    name = wtforms.StringField(default="Zoë")
    age = wtforms.IntegerField(default=30)
    born = wtforms.DateField(default=datetime.date(1990, 1, 2))
    seen = wtforms.DateTimeLocalField(default=datetime.datetime(2024, 5, 6, 7, 8))
    mood = wtforms.IntegerRangeField()
    about = wtforms.TextAreaField(default=NOTES)
    size = wtforms.RadioField(choices=[("s", "Small"), ("l", "Large")], default="s")
    days = wtforms.SelectMultipleField(choices=["Mon", "Tue", "Wed"], default=["Tue"])
    agrees = wtforms.BooleanField(default=True)
    phones = wtforms.FieldList(wtforms.StringField(), min_entries=2)
    homes = wtforms.FieldList(wtforms.FormField(Address), min_entries=1)
    photo = flask_wtf.file.FileField()
    save = wtforms.SubmitField()
    draft = wtforms.SubmitField("Keep as a draft")


def flask_site():
    app = flask.Flask(__name__)
    app.config.update(SECRET_KEY="for tests", SQLALCHEMY_DATABASE_URI=f"sqlite:///{FOLDER}/f.db")
    db = flask_sqlalchemy.SQLAlchemy(app)

    class Author(db.Model):
        id = db.Column(db.Integer, primary_key=True)
        name = db.Column(db.String(50))

        def __str__(self):
            return self.name

    class Book(db.Model):
        id = db.Column(db.Integer, primary_key=True)
        title = db.Column(db.String(50))
        blurb = db.Column(db.Text)
        cover = db.Column(db.Enum("hard", "soft"))
        in_print = db.Column(db.Boolean)
        author_id = db.Column(db.ForeignKey(Author.id))
        author = db.relationship(Author)

    class Chapter(db.Model):
        id = db.Column(db.Integer, primary_key=True)
        heading = db.Column(db.String(50))
        is_draft = db.Column(db.Boolean, default=True)
        book_id = db.Column(db.ForeignKey(Book.id))
        book = db.relationship(Book, backref="chapters")

    class Books(flask_admin.contrib.sqla.ModelView):
        inline_models = (Chapter,)
        column_searchable_list = ("title",)
        form_ajax_refs = {"author": {"fields": ["name"]}}

    @app.route("/survey")
    def survey():
        return flask.render_template_string(
            '<form method="post" enctype="multipart/form-data">'
            "{% for field in form %}<p>{{ field.label }} {{ field() }}{% endfor %}</form>",
            form=Survey(),
        )

    with app.app_context():
        db.create_all()
        authors = [Author(name="Austen"), Author(name="Balzac")]
        book = Book(title="Emma", blurb=NOTES, cover="soft", in_print=True, author=authors[0])
        db.session.add_all([*authors, book, Chapter(heading="One", book=book)])
        db.session.commit()
        flask_admin.Admin(app).add_view(Books(Book, db.session))
    return app


if __name__ == "__main__":
    site = DispatcherMiddleware(django_site(), {"/flask": flask_site()})
    server = make_server("127.0.0.1", 0, site, threaded=True)
    print(f"http://127.0.0.1:{server.port}", file=sys.stderr, flush=True)
    server.serve_forever()
