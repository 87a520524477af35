"""Pages and a snippet, written as in Wagtail's tutorial."""

from django.db import models
from modelcluster.fields import ParentalKey
from wagtail import blocks
from wagtail.admin.panels import InlinePanel
from wagtail.contrib.forms.models import AbstractForm, AbstractFormField
from wagtail.fields import RichTextField, StreamField
from wagtail.models import Orderable, Page
from wagtail.snippets.models import register_snippet


class SectionPage(Page):
    """A page that lists those below it."""


class EventPage(Page):
    """An event: plain fields, rich text and inline children."""

    date = models.DateField("Event date")
    venue = models.CharField(max_length=100)
    summary = models.TextField(blank=True)
    body = RichTextField(blank=True)

    content_panels = (
        *Page.content_panels,
        *("date", "venue", "summary", "body"),
        InlinePanel("links", label="Related link"),
    )


class EventLink(Orderable):
    """A link on an event's page."""

    page = ParentalKey(EventPage, on_delete=models.CASCADE, related_name="links")
    name = models.CharField(max_length=255)
    url = models.URLField()

    panels = ("name", "url")


class ArticlePage(Page):
    """An article, whose body is a StreamField."""

    body = StreamField([("heading", blocks.CharBlock()), ("paragraph", blocks.RichTextBlock())])

    content_panels = (*Page.content_panels, "body")


class FormPage(AbstractForm):
    """A form that visitors fill in."""

    content_panels = (*AbstractForm.content_panels, "form_fields")


class FormField(AbstractFormField):
    """A field of that form."""

    page = ParentalKey(FormPage, on_delete=models.CASCADE, related_name="form_fields")


@register_snippet
class Notice(models.Model):
    """A line that is shown at the top of the site."""

    text = models.CharField(max_length=255)
    url = models.URLField(blank=True)
    active = models.BooleanField(default=True)

    def __str__(self):
        return self.text
