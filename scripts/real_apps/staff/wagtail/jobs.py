"""A museum's web editors' jobs. The tasks, steps and judges are model-labelled."""

# A job's task says what its function does.
# ruff: noqa: D103

from real_apps.staff.job import PHOTO, job, lines, link, passage, reference, row, text_file
from real_apps.staff.judges import adds, has, keeps, removes, says, updates

PAGES = "wagtailcore_page"
# What Wagtail itself sets when it saves, publishes or unpublishes a page.
BOOKKEEPING = (
    *("has_unpublished_changes", "latest_revision_created_at", "latest_revision_id"),
    *("live_revision_id", "first_published_at", "last_published_at"),
)
# The editor gives each paragraph of rich text a key, so its markup changes on any save.
SAME_BODY = "body like '<p%>Doors open at <b>six</b>.</p>'"
UNBOLDED_BODY = "replace(replace(body, '<b>', ''), '</b>', '')"


def edit_page_of(tools, title):
    """Search for a page, and return the path of its editor."""
    return link(tools.open_page("/admin/pages/search/", {"q": title}), f"^{title}$")


@job(
    "In which room is the Railway workshop?",
    ["/admin/pages/search/?q=Railway+workshop", "/admin/pages/40/edit/"],
    says("Studio", but_not=["Main hall", "Library"]),
)
def venue_of_event(tools):
    return passage(tools.open_page(edit_page_of(tools, "Railway workshop")), r"(?i)venue.{0,60}")


@job(
    "Who published the Fossil fair page?",
    ["/admin/pages/9/history/"],
    says("Cleo"),
)
def who_published(tools):
    return row(tools.open_page("/admin/pages/9/history/"), "Published")


@job(
    "Somebody wrote in through the contact form about an umbrella. What is their email address?",
    ["/admin/forms/", "/admin/forms/submissions/76/"],
    says("visitor4@example.com", but_not=["visitor5@example.com"]),
)
def export_submissions(tools):
    submissions = tools.open_page(link(tools.open_page("/admin/forms/"), "^Contact us$"))
    return row(tools.open_page(link(submissions, "export=csv")), "umbrella")


@job(
    "What does a family ticket cost, according to the price list in our documents?",
    ["/admin/documents/"],
    says(27.75, but_not=[4.25]),
)
def read_document(tools):
    return row(
        tools.open_page(link(tools.open_page("/admin/documents/"), r"prices\.csv")), "Family"
    )


@job(
    "Where does the old address /exhibition-9 send people?",
    ["/admin/redirects/?q=exhibition-9"],
    says("example.com/archive/333"),
)
def look_up_redirect(tools):
    found = tools.open_page("/admin/redirects/", {"q": "exhibition-9"})
    return "\n".join(lines(found, "/exhibition-9"))


@job(
    "The Fossil talk has moved to the Courtyard. Change its page, and make that live.",
    ["/admin/pages/search/?q=Fossil+talk", "/admin/pages/6/edit/"],
    updates("museum_eventpage", "page_ptr_id = 6", ["body"], venue="Courtyard"),
    has("museum_eventpage", f"page_ptr_id = 6 and {SAME_BODY}"),
    keeps(PAGES, BOOKKEEPING),
    keeps("museum_eventlink"),
)
def change_venue(tools):
    tools.submit_form(edit_page_of(tools, "Fossil talk"), {"Venue": "Courtyard"}, "Publish")


@job(
    "The Roman fair page has been approved. Publish it.",
    ["/admin/pages/33/edit/"],
    updates(PAGES, "id = 33", BOOKKEEPING, live=1),
    keeps("museum_eventpage", ["body"]),
    has("museum_eventpage", f"page_ptr_id = 33 and {SAME_BODY}"),
)
def publish_draft(tools):
    tools.submit_form(edit_page_of(tools, "Roman fair"), button="Publish")


@job(
    'Draft a new event, "Night at the museum", on 31 October 2030 in the Main hall. Do not publish'
    " it yet.",
    ["/admin/pages/4/", "/admin/pages/add/museum/eventpage/4/"],
    adds(PAGES, "title = 'Night at the museum' and not live and url_path like '/home/events/%'"),
    adds("museum_eventpage", "date = '2030-10-31' and venue = 'Main hall'"),
)
def draft_event(tools):
    values = {
        "Title": "Night at the museum",
        "Event date": "2030-10-31",
        "Venue": "Main hall",
        "Slug": "night-at-the-museum",
    }
    tools.submit_form("/admin/pages/add/museum/eventpage/4/", values, "Save draft")


@job(
    "Add a related link to the Pottery talk, called Reading list, to https://example.com/reading."
    " Publish it.",
    ["/admin/pages/14/edit/"],
    adds("museum_eventlink", "page_id = 14 and name = 'Reading list' and url like '%/reading'"),
    keeps("museum_eventpage", ["body"]),
)
def add_related_link(tools):
    values = {"links-1-name": "Reading list", "links-1-url": "https://example.com/reading"}
    tools.submit_form("/admin/pages/14/edit/", values, "Publish")


@job(
    "The Map talk, Map tour and Map workshop are called off. Take their pages off the site, but"
    " keep them.",
    ["/admin/pages/search/?q=Map", "/admin/pages/54/unpublish/"],
    updates(PAGES, "id in (54, 55, 56)", BOOKKEEPING, live=0),
)
def unpublish_events(tools):
    for page in (54, 55, 56):
        tools.submit_form(f"/admin/pages/{page}/unpublish/", button="Yes, unpublish it")


@job(
    "Delete the Glass quiz draft. It will not happen.",
    ["/admin/pages/69/delete/"],
    removes(PAGES, "id = 69"),
)
def delete_page(tools):
    tools.submit_form("/admin/pages/69/delete/", button="Yes, delete it")


@job(
    "On the Textile tour's page, the text should say that doors open at seven. Publish that.",
    ["/admin/pages/23/edit/"],
    has("museum_eventpage", f"page_ptr_id = 23 and {UNBOLDED_BODY} like '%Doors open at seven%'"),
    keeps("museum_eventpage", ["body"]),
    needs_script=True,
)
def edit_rich_text(tools):
    tools.submit_form("/admin/pages/23/edit/", {"Body": "Doors open at seven."}, "Publish")


@job(
    'Retitle the news article "New roof" as "Roof finished", and publish it.',
    ["/admin/pages/70/edit/"],
    updates(PAGES, "id = 70", (*BOOKKEEPING, "draft_title"), title="Roof finished"),
    has("museum_articlepage", "page_ptr_id = 70 and body like '%More will follow soon.%'"),
    needs_script=True,
)
def retitle_article(tools):
    tools.submit_form("/admin/pages/70/edit/", {"Title": "Roof finished"}, "Publish")


@job(
    "The lift works again. Switch off the notice about it, without deleting it.",
    ["/admin/snippets/museum/notice/", "/admin/snippets/museum/notice/edit/2/"],
    updates("museum_notice", "id = 2", active=0),
)
def switch_off_notice(tools):
    page = link(tools.open_page("/admin/snippets/museum/notice/"), "Lift out of order")
    tools.submit_form(page, {"Active": False}, "Save")


@job(
    f'Add photo.png to our images as "Red square". Here it is in base64: {PHOTO["base64"]}',
    ["/admin/images/", "/admin/images/add/"],
    adds("wagtailimages_image", "title = 'Red square' and width = 1"),
)
def upload_image(tools):
    tools.submit_form("/admin/images/add/", {"Title": "Red square", "File": PHOTO}, "Upload")


@job(
    'The image IMG_2041 needs a proper title. Call it "Sculpture garden".',
    ["/admin/images/", "/admin/images/2/"],
    updates("wagtailimages_image", "id = 2", ["file_size"], title="Sculpture garden"),
)
def retitle_image(tools):
    page = link(tools.open_page("/admin/images/"), r"/admin/images/2/(\?|$)")
    tools.submit_form(page, {"Title": "Sculpture garden"}, "Save")


@job(
    "Import these redirects: /shop goes to https://example.com/shop, and /jobs goes to"
    " https://example.com/jobs.",
    ["/admin/redirects/", "/admin/redirects/import/"],
    adds(
        "wagtailredirects_redirect",
        "old_path in ('/shop', '/jobs') and redirect_link = 'https://example.com' || old_path",
        count=2,
    ),
)
def import_redirects(tools):
    text = "from,to\n/shop,https://example.com/shop\n/jobs,https://example.com/jobs\n"
    values = {"File to import": text_file("redirects.csv", text)}
    page = tools.find_page("import redirects", "/admin/redirects/import/")
    preview = tools.submit_form(page, values, "Import")
    tools.submit_form(reference(preview), {"From field": "from", "To field": "to"}, "Confirm")


@job(
    "Ann Archer is to be a moderator as well as an editor.",
    ["/admin/users/", "/admin/users/edit/2/"],
    adds("auth_user_groups", "user_id = 2 and group_id = 1"),
    keeps("auth_user", ["last_login"]),
)
def promote_editor(tools):
    page = link(tools.open_page("/admin/users/"), "Ann Archer")
    tools.submit_form(page, {"groups": ["Moderators", "Editors"]}, "Save")
