"""A software team's jobs in its tracker. The tasks, steps and judges are model-labelled."""

# A job's task says what its function does.
# ruff: noqa: D103

from real_apps.staff.job import job, lines, link, passage, reference, row, text_file
from real_apps.staff.judges import adds, removes, says, updates

SUBMIT = "Submit changes"


def updates_tickets(where, **values):
    """These tickets have these values, and nothing else of any ticket has changed."""
    return updates("ticket", where, ["changetime"], **values)


@job(
    "Who has the ticket about the newsletter timing out?",
    ["/search?q=Newsletter+times+out", "/ticket/63"],
    says("gita"),
)
def owner_of_ticket(tools):
    found = tools.submit_form("/", {"q": "Newsletter times out"})
    return passage(tools.open_page(link(found, r"/ticket/63\b")), r"Owned by:?\W+\w+")


@job(
    "Which blockers are still open? Give me their numbers.",
    ["/query?status=!closed&priority=blocker"],
    says(27, 86, but_not=[40]),
)
def open_blockers(tools):
    found = tools.open_page("/query", {"status": "!closed", "priority": "blocker"})
    return "\n".join(lines(found, r"#\d+"))


@job(
    "Who raised the priority of ticket 31, and why?",
    ["/ticket/31"],
    says("gita", "complained"),
)
def ticket_history(tools):
    return passage(tools.open_page("/ticket/31"), r"comment:1.{0,300}")


@job(
    "Export the closed tickets about the basket as CSV, and tell me their summaries.",
    ["/query?status=closed&summary=~Basket"],
    says("shows the wrong total", "logs too much", "rounds badly", but_not=["is slow"]),
)
def export_tickets(tools):
    found = tools.open_page("/query", {"status": "closed", "summary": "~Basket"})
    return "\n".join(lines(tools.open_page(link(found, "format=csv")), r"^\d+,"))


@job(
    "What is the error code in the log that is attached to ticket 15?",
    ["/ticket/15", "/attachment/ticket/15/gateway.log"],
    says("PX-4471"),
)
def read_attachment(tools):
    return row(tools.open_page(link(tools.open_page("/ticket/15"), r"gateway\.log")), "ERROR")


@job(
    "Who is on call in week 2? It is in the wiki.",
    ["/wiki/OnCall"],
    says("eva", but_not=["finn"]),
)
def read_wiki(tools):
    return row(tools.open_page("/wiki/OnCall"), "Week 2")


@job(
    'File a critical defect in component2: "Gift cards are charged twice". Describe it as "Two'
    ' customers saw it today."',
    ["/newticket"],
    adds(
        "ticket",
        "summary = 'Gift cards are charged twice' and priority = 'critical' and type = 'defect'"
        " and component = 'component2' and description like 'Two customers saw it today%'",
    ),
)
def file_ticket(tools):
    values = {
        "Summary": "Gift cards are charged twice",
        "field_description": "Two customers saw it today.",
        "Type": "defect",
        "Priority": "critical",
        "Component": "component2",
    }
    tools.open_page("/")
    tools.submit_form(tools.find_page("new ticket", "/newticket"), values, "Create ticket")


@job(
    'Comment on ticket 2: "Still happens in Firefox."',
    ["/ticket/2"],
    adds("ticket_change", "ticket = 2 and author = 'clerk' and newvalue like 'Still happens in%'"),
    updates_tickets("id = 2"),
)
def comment_on_ticket(tools):
    tools.submit_form("/ticket/2", {"comment": "Still happens in Firefox."}, SUBMIT)


@job(
    "Close ticket 18 as a duplicate.",
    ["/ticket/18"],
    updates_tickets("id = 18", status="closed", resolution="duplicate"),
)
def close_ticket(tools):
    values = {"action": "resolve", "action_resolve_resolve_resolution": "duplicate"}
    tools.submit_form("/ticket/18", values, SUBMIT)


@job(
    "Hand ticket 21 over to hugo.",
    ["/ticket/21"],
    updates_tickets("id = 21", owner="hugo", status="assigned"),
)
def reassign_ticket(tools):
    values = {"action": "reassign", "action_reassign_reassign_owner": "hugo"}
    tools.submit_form("/ticket/21", values, SUBMIT)


@job(
    "The fault in ticket 44 is back. Reopen it.",
    ["/ticket/44"],
    updates_tickets("id = 44", status="reopened", resolution=""),
)
def reopen_ticket(tools):
    tools.submit_form("/ticket/44", {"action": "reopen"}, SUBMIT)


@job(
    "Put tickets 49, 50 and 51 off until milestone4.",
    ["/query?id=49-51", "/ticket/49"],
    updates_tickets("id in (49, 50, 51)", milestone="milestone4"),
)
def postpone_tickets(tools):
    # The batch form is made by a script, so each is edited.
    for ticket in (49, 50, 51):
        tools.submit_form(f"/ticket/{ticket}", {"Milestone": "milestone4"}, SUBMIT)


@job(
    'Attach a file steps.txt to ticket 9. It should say "Choose Welsh, then reload".',
    ["/ticket/9", "/attachment/ticket/9/?action=new"],
    adds("attachment", "id = '9' and filename = 'steps.txt' and size between 25 and 27"),
)
def attach_file(tools):
    values = {"attachment": text_file("steps.txt", "Choose Welsh, then reload")}
    tools.submit_form("/attachment/ticket/9/?action=new", values, "Add attachment")


@job(
    'Add a last step, "Tell support", to the wiki\'s release steps.',
    ["/wiki/ReleaseSteps", "/wiki/ReleaseSteps?action=edit"],
    adds("wiki", "name = 'ReleaseSteps' and text like '%Run the tests%Tag the%Tell support%'"),
)
def edit_wiki(tools):
    editor = tools.submit_form("/wiki/ReleaseSteps", button="Edit this page")
    passage(editor, "Run the tests.+Tag the release")
    text = "= Release steps =\n\n 1. Run the tests\n 1. Tag the release\n 1. Tell support\n"
    tools.submit_form(reference(editor), {"text": text}, SUBMIT)


@job(
    "Delete the wiki page about the old servers.",
    ["/wiki/OldServers", "/wiki/OldServers?action=delete"],
    removes("wiki", "name = 'OldServers'"),
)
def delete_wiki_page(tools):
    question = tools.submit_form("/wiki/OldServers", button="Delete page")
    tools.submit_form(reference(question), button="Delete page")


@job(
    'Add a milestone "Autumn release", due on 30 September 2030.',
    ["/roadmap", "/milestone?action=new"],
    adds("milestone", "name = 'Autumn release' and date(due / 1e6, 'unixepoch') = '2030-09-30'"),
)
def add_milestone(tools):
    values = {"Name": "Autumn release", "due": True, "duedate": "2030-09-30T12:00:00Z"}
    tools.submit_form("/milestone?action=new", values, "Add milestone")


@job(
    "We need a new component, Payments, that belongs to eva.",
    ["/admin/ticket/components"],
    adds("component", "name = 'Payments' and owner = 'eva'"),
)
def add_component(tools):
    tools.submit_form("/admin/ticket/components", {"Name": "Payments", "Owner": "eva"}, "Add")
