"""Makes up a museum's site: 64 events, 6 articles, a form, images, documents and users."""

import io
import os
import sys
from datetime import date, timedelta

import django
from django.apps import apps
from django.core.files.base import ContentFile
from django.core.files.images import ImageFile
from django.core.management import call_command
from PIL import Image

os.environ["DJANGO_SETTINGS_MODULE"] = "mysite.settings.dev"
django.setup()
call_command("migrate", verbosity=0)
User = apps.get_model("auth.User")


def create(model, **fields):
    """Make one record."""
    return apps.get_model(model).objects.create(**fields)


def add_page(parent, model, live=True, **fields):
    """Make a page with its first revision."""
    page = parent.add_child(instance=apps.get_model(model)(live=False, owner=editor, **fields))
    revision = page.save_revision(user=editor, log_action=True)
    if live:
        revision.publish(user=editor, skip_permission_checks=True)
    page.refresh_from_db()
    return page


username, password = sys.argv[1:]
User.objects.create_superuser(username, "clerk@example.com", password)
for first, last in (("Ann", "Archer"), ("Ben", "Brook"), ("Cleo", "Castle")):
    name = first.lower()
    editor = User.objects.create_user(name, f"{name}@example.com", first_name=first, last_name=last)
    editor.groups.add(apps.get_model("auth.Group").objects.get(name="Editors"))

home = apps.get_model("home.HomePage").objects.get()
events = add_page(home, "museum.SectionPage", title="Events")
news = add_page(home, "museum.SectionPage", title="News")
SUBJECTS = ("Fossil", "Pottery", "Textile", "Roman", "Railway", "Clock", "Map", "Glass")
KINDS = ("talk", "tour", "workshop", "fair", "evening", "class", "walk", "quiz")
Link = apps.get_model("museum.EventLink")
for n in range(64):
    title = f"{SUBJECTS[n // 8]} {KINDS[n % 8]}"
    add_page(
        events,
        "museum.EventPage",
        live=title not in ("Roman fair", "Clock walk", "Glass quiz"),
        title=title,
        date=date(2025, 3, 1) + timedelta(days=3 * n),
        venue=("Main hall", "East gallery", "Courtyard", "Library", "Studio")[n % 5],
        summary=f"A {title.lower()} for all ages.",
        body="<p>Doors open at <b>six</b>.</p>",
        links=[Link(name="Tickets", url=f"https://example.com/tickets/{n}", sort_order=0)],
    )
for title in ("New roof", "Annual report", "Volunteers wanted", "Cafe reopens", "A gift", "Loans"):
    body = [("heading", title), ("paragraph", "<p>More will follow soon.</p>")]
    add_page(news, "museum.ArticlePage", title=title, body=body)

Field = apps.get_model("museum.FormField")
fields = [Field(label=label, field_type="singleline") for label in ("Name", "Email", "Message")]
contact = add_page(home, "museum.FormPage", title="Contact us", form_fields=fields)
for n in range(1, 31):
    message = "I left a green umbrella" if n == 4 else f"Is there room for a group of {n + 5}?"
    data = {"name": f"Visitor {n}", "email": f"visitor{n}@example.com", "message": message}
    create("wagtailforms.FormSubmission", page=contact, form_data=data)

for text in ("Closed on Monday", "Lift out of order", "Free entry in May"):
    create("museum.Notice", text=text, url="https://example.com/visit")
for n, title in enumerate(("Front entrance", "IMG_2041", "Old logo")):
    picture = io.BytesIO()
    Image.new("RGB", (320, 200), (80 * n, 120, 160)).save(picture, "PNG")
    create("wagtailimages.Image", title=title, file=ImageFile(picture, f"picture{n}.png"))
prices = ContentFile(b"ticket,price\nAdult,12.50\nChild,4.25\nFamily,27.75\n", "prices.csv")
create("wagtaildocs.Document", title="Price list", file=prices)
for n in range(1, 26):
    link = f"https://example.com/archive/{n * 37}"
    create("wagtailredirects.Redirect", old_path=f"/exhibition-{n}", redirect_link=link)
call_command("update_index", verbosity=0)
