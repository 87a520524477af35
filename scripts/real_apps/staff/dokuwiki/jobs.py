"""An office manager's jobs in the handbook. The tasks, steps and judges are model-labelled."""

# A job's task says what its function does.
# ruff: noqa: D103

from real_apps.staff.job import PHOTO, job, lines, link, passage, reference, row
from real_apps.staff.judges import adds, has, removes, says, updates

USERS = "/doku.php?id=start&do=admin&page=usermanager"
MEDIA = "/doku.php?id=start&do=media&ns=office"


def wiki(page, action=None):
    """The path of a page, or of an action on it."""
    return f"/doku.php?id={page}" + (f"&do={action}" if action else "")


def rewrites(page, pattern):
    """The checks that this page alone has changed, and that its text fits the pattern."""
    where = f"id = '{page}'"
    return updates("pages", where, ["text"]), has("pages", f"{where} and text like '{pattern}'")


@job(
    "What is payroll's extension?",
    [wiki("start"), wiki("office:phones")],
    says(4236, but_not=[4172]),
)
def look_up_extension(tools):
    return row(tools.open_page(link(tools.open_page(wiki("start")), "office:phones")), "Payroll")


@job(
    "Where is the defibrillator kept? It came up in some meeting.",
    [wiki("start", "search&q=defibrillator"), wiki("minutes:week37")],
    says("north lobby"),
)
def search_minutes(tools):
    found = tools.submit_form(wiki("start"), {"q": "defibrillator"})
    return row(tools.open_page(link(found, "minutes:week37")), "defibrillator is")


@job(
    "Who last changed the expenses policy? Give me their user name.",
    [wiki("policy:expenses", "revisions")],
    says("cbrook"),
)
def who_changed_page(tools):
    return passage(tools.open_page(wiki("policy:expenses", "revisions")), "New rate.{0,30}")


@job(
    "What was the mileage rate before the expenses policy last changed?",
    [wiki("policy:expenses", "revisions"), wiki("policy:expenses", "diff")],
    says(40),
)
def earlier_version(tools):
    revisions = tools.open_page(wiki("policy:expenses", "revisions"))
    return row(tools.open_page(link(revisions, r"expenses&rev=\d+$")), "Mileage")


@job(
    "Apart from the start page, which page links to the expenses policy?",
    [wiki("policy:expenses", "backlink")],
    says("leave"),
)
def backlinks(tools):
    return passage(tools.open_page(wiki("policy:expenses", "backlink")), "link back.{0,80}")


@job(
    "Export the list of users, and tell me who is in the finance group.",
    [USERS],
    says("Cleo Brook", "Hugo Ellis", but_not=["Ann Archer"]),
)
def export_users(tools):
    return "\n".join(lines(tools.submit_form(USERS, button="Export All Users (CSV)"), "finance"))


@job(
    "We now close at 18:00. Correct the page of opening hours.",
    [wiki("office:hours"), wiki("office:hours", "edit")],
    *rewrites("office:hours", "====== Opening hours ======%08:30 and close at 18:00.%"),
)
def correct_page(tools):
    editor = wiki("office:hours", "edit")
    sentence = passage(tools.open_page(editor), r"We open at .{0,30}17:00\.")
    text = f"====== Opening hours ======\n\n{sentence.replace('17:00', '18:00')}\n"
    tools.submit_form(editor, {"wikitext": text, "Edit summary": "Later closing"}, "Save")


@job(
    "Add Ben to the kitchen rota for Tuesday.",
    [wiki("office:rota", "edit")],
    *rewrites("office:rota", "====== Kitchen rota%| Monday | Ann |%|%Tuesday%|%Ben%|%"),
)
def add_table_row(tools):
    text = "====== Kitchen rota ======\n\n^ Day ^ Who ^\n| Monday | Ann |\n| Tuesday | Ben |\n"
    tools.submit_form(wiki("office:rota", "edit"), {"wikitext": text}, "Save")


@job(
    'Add "They must wear a badge." to the page about visitors. Preview it before you save.',
    [wiki("office:visitors", "edit")],
    *rewrites("office:visitors", "%Visitors sign in at reception.%They must wear a badge.%"),
)
def preview_then_save(tools):
    text = "====== Visitors ======\n\nVisitors sign in at reception. They must wear a badge.\n"
    preview = tools.submit_form(wiki("office:visitors", "edit"), {"wikitext": text}, "Preview")
    tools.submit_form(reference(preview), button="Save")


@job(
    'Start a page called "remote" among the policies, saying "Two days a week may be worked from'
    ' home."',
    [wiki("policy:remote"), wiki("policy:remote", "edit")],
    adds("pages", "id = 'policy:remote' and text like '%Two days a week may be worked from home%'"),
)
def create_page(tools):
    text = "====== Remote work ======\n\nTwo days a week may be worked from home.\n"
    tools.submit_form(wiki("policy:remote", "edit"), {"wikitext": text}, "Save")


@job(
    "Somebody has wrecked the parking page. Put the earlier version back.",
    [wiki("office:parking", "revisions")],
    *rewrites("office:parking", "====== Parking ======%Staff park behind the depot.%"),
)
def restore_page(tools):
    revisions = tools.open_page(wiki("office:parking", "revisions"))
    tools.submit_form(link(revisions, r"parking&rev=\d+$") + "&do=edit", button="Save")


@job(
    "The fax has gone. Remove its page from the office section.",
    [wiki("office:fax", "edit")],
    removes("pages", "id = 'office:fax'"),
)
def delete_page(tools):
    tools.submit_form(wiki("office:fax", "edit"), {"wikitext": ""}, "Save")


@job(
    f"Upload photo.png to the office section's files. Here it is in base64: {PHOTO['base64']}",
    [MEDIA, f"{MEDIA}&tab_files=upload"],
    adds("media", "id = 'office:photo.png' and text like '_PNG%'"),
)
def upload_photo(tools):
    tools.submit_form(f"{MEDIA}&tab_files=upload", {"Select file to upload": PHOTO}, "Upload")


@job(
    "Delete oldplan.pdf from the office section's files.",
    [MEDIA, f"{MEDIA}&image=office:oldplan.pdf"],
    removes("media", "id = 'office:oldplan.pdf'"),
)
def delete_file(tools):
    tools.submit_form(link(tools.open_page(MEDIA), r"image=office(:|%3A)oldplan"), button="Delete")


@job(
    "Ben Brook has joined the sales team. Put him in the group sales, too.",
    [USERS],
    updates("users", "id = 'bbrook'", ["groups"]),
    has("users", "id = 'bbrook' and groups in ('user,sales', 'sales,user')"),
)
def add_to_group(tools):
    page = link(tools.open_page(USERS), "^bbrook$")
    tools.submit_form(page, {"Groups": "user,sales"}, "Save Changes")


@job(
    "Ann Castle and Ann Dunn have left. Delete their accounts.",
    [USERS],
    removes("users", "id in ('acastle', 'adunn')", count=2),
)
def delete_users(tools):
    tools.submit_form(USERS, {"delete[acastle]": True, "delete[adunn]": True}, "Delete Selected")


@job(
    "Give the finance group the right to delete in the finance section.",
    ["/doku.php?id=start&do=admin&page=acl", "/doku.php?do=admin&page=acl&ns=finance"],
    adds("acl", "scope = 'finance:*' and who = '@finance' and level = '16'"),
)
def grant_access(tools):
    values = {"acl_t": "Group:", "acl_w": "finance"}
    chosen = tools.submit_form("/doku.php?do=admin&page=acl&ns=finance", values, "Select")
    tools.submit_form(reference(chosen), {"acl": "Delete"}, "Save")
