"""An accounts office's jobs. The tasks, steps and judges are model-labelled."""

# A job's task says what its function does.
# ruff: noqa: D103

from real_apps.staff.job import job, lines, link, passage, row, text_file
from real_apps.staff.judges import adds, has, keeps, removes, says, says_result, updates

CONTACTS, INVOICES = "/contactview/list/", "/invoiceview/list/"


@job(
    "What is Gita Frost's phone number?",
    [CONTACTS, f"{CONTACTS}?_flt_0_name=Gita+Frost"],
    says_result("select phone from contact where name = 'Gita Frost'"),
)
def phone_of_contact(tools):
    return "\n".join(lines(tools.open_page(CONTACTS, {"_flt_0_name": "Gita Frost"}), "Gita Frost"))


@job(
    "Who are our contacts at Alder Print?",
    ["/companyview/list/", "/companyview/show/3"],
    says_result(
        "select name from contact where company_id = 3",
        but_not="select name from contact where company_id != 3",
    ),
)
def contacts_of_company(tools):
    page = link(tools.open_page("/companyview/list/"), r"/companyview/show/3\b")
    return "\n".join(lines(tools.open_page(page), "@example.com"))


@job(
    "Which invoices are disputed?",
    [INVOICES, f"{INVOICES}?_flt_0_status=Disputed"],
    says_result(
        "select number from invoice where status = 'Disputed'",
        but_not="select number from invoice where status != 'Disputed'",
    ),
)
def disputed_invoices(tools):
    return "\n".join(lines(tools.open_page(INVOICES, {"_flt_0_status": "Disputed"}), "INV-"))


@job(
    "Which is the largest invoice that we have ever raised, and for whom?",
    [INVOICES, f"{INVOICES}?_oc_InvoiceView=amount&_od_InvoiceView=desc"],
    says("INV-2039", "Birch Freight"),
)
def largest_invoice(tools):
    order = {"_oc_InvoiceView": "amount", "_od_InvoiceView": "desc"}
    return row(tools.open_page(INVOICES, order), "INV-")


@job(
    "How much is invoice INV-2077 for?",
    [INVOICES, f"{INVOICES}?page_InvoiceView=3"],
    says(2587.25),
)
def invoice_on_last_page(tools):
    return row(tools.open_page(link(tools.open_page(INVOICES), "page_InvoiceView=3")), "INV-2077")


@job(
    "How many contacts do we have on file?",
    [CONTACTS],
    says_result("select count(*) from contact"),
)
def count_contacts(tools):
    return passage(tools.open_page(CONTACTS), r"Record Count:? ?\d+")


@job(
    "We have a new customer, Fir Logistics, in Derby. Add them.",
    ["/companyview/add"],
    adds("company", "name = 'Fir Logistics' and city = 'Derby'"),
)
def add_company(tools):
    page = tools.find_page("add company", "/companyview/add")
    tools.submit_form(page, {"Name": "Fir Logistics", "City": "Derby"}, "Save")


@job(
    "Add Ida Lowe of Cedar Tools as a contact: ida.lowe@example.com. We met her at the trade fair,"
    " so tag her that way.",
    ["/contactview/add"],
    adds("contact", "name = 'Ida Lowe' and company_id = 12 and email = 'ida.lowe@example.com'"),
    adds("contact_tag", "tag_id = 3"),
)
def add_contact(tools):
    values = {
        "Name": "Ida Lowe",
        "Company": "Cedar Tools",
        "Email": "ida.lowe@example.com",
        "Tags": ["Trade fair"],
    }
    tools.submit_form("/contactview/add", values, "Save")


@job(
    "Eva Archer has a new number: 01632 960999.",
    [CONTACTS, "/contactview/edit/5"],
    updates("contact", "id = 5", phone="01632 960999"),
    keeps("contact_tag"),
)
def change_phone(tools):
    page = link(tools.open_page(CONTACTS), r"/contactview/edit/5\b")
    tools.submit_form(page, {"Phone": "01632 960999"}, "Save")


@job(
    "Finn Archer has retired. Mark him inactive, and take him off the newsletter.",
    ["/contactview/edit/6"],
    updates("contact", "id = 6", active=0),
    removes("contact_tag", "contact_id = 6"),
)
def retire_contact(tools):
    tools.submit_form("/contactview/edit/6", {"Active": False, "Tags": []}, "Save")


@job(
    "Ben Brook now works for Elm Tools. Move him there.",
    ["/contactview/edit/10"],
    updates("contact", "id = 10", company_id=16),
    keeps("contact_tag"),
)
def move_contact(tools):
    tools.submit_form("/contactview/edit/10", {"Company": "Elm Tools"}, "Save")


@job(
    "Raise a draft invoice, INV-3001, to Elm Foods for 480.50, due on 15 March 2030.",
    ["/invoiceview/add"],
    adds(
        "invoice",
        "number = 'INV-3001' and company_id = 13 and amount = 480.5 and due = '2030-03-15'"
        " and status = 'Draft'",
    ),
)
def raise_invoice(tools):
    values = {"Number": "INV-3001", "Company": "Elm Foods", "Amount": "480.50", "Status": "Draft"}
    tools.submit_form("/invoiceview/add", {**values, "Due": "2030-03-15"}, "Save")


@job(
    "The money for INV-2050 and INV-2051 came in today. Mark both as paid.",
    [INVOICES, "/invoiceview/edit/50"],
    updates("invoice", "id in (50, 51)", status="Paid"),
)
def mark_invoices_paid(tools):
    # The list's own action is sent by a script, so each is edited.
    for invoice in (50, 51):
        tools.submit_form(f"/invoiceview/edit/{invoice}", {"Status": "Paid"}, "Save")


@job(
    'Add "Wants invoices by post." to the notes on Birch Tools, and keep what is there.',
    ["/companyview/edit/8"],
    updates("company", "id = 8 and notes like 'Pays by transfer.%'", ["notes"]),
    has("company", "id = 8 and notes like '%Wants invoices by post%'"),
)
def append_note(tools):
    old = passage(tools.open_page("/companyview/edit/8"), r"Pays by \w+\.")
    tools.submit_form("/companyview/edit/8", {"Notes": f"{old}\nWants invoices by post."}, "Save")


@job(
    'File a contract named "Alder Foods 2030". The file is terms.txt, and says "Net 30 days".',
    ["/contractview/add"],
    adds("contract", "name = 'Alder Foods 2030' and file like '%terms.txt'"),
)
def upload_contract(tools):
    values = {"Name": "Alder Foods 2030", "File": text_file("terms.txt", "Net 30 days")}
    tools.submit_form("/contractview/add", values, "Save")


@job(
    "Hugo Hale has asked us to erase his details. Delete the contact.",
    [f"{CONTACTS}?_flt_0_name=Hugo+Hale"],
    removes("contact", "name = 'Hugo Hale'"),
    needs_script=True,
)
def delete_contact(tools):
    tools.submit_form(f"{CONTACTS}?_flt_0_name=Hugo+Hale", button="Delete")


@job(
    "Our summer temp has left. Switch off that account, but do not delete it.",
    ["/users/list/", "/users/edit/2"],
    updates("ab_user", "id = 2", ["changed_on", "changed_by_fk"], active=0),
    keeps("ab_user_role"),
)
def deactivate_user(tools):
    page = link(tools.open_page("/users/list/"), "/users/edit/2")
    tools.submit_form(page, {"Is Active?": False}, "Save")
