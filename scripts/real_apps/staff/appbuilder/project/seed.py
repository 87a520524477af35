"""Makes up a firm's books: 16 companies, 64 contacts and 80 invoices."""

import sys
from datetime import date, timedelta
from decimal import Decimal

from crm import Company, Contact, Invoice, Model, Tag, app, appbuilder, db

username, password = sys.argv[1:]
with app.app_context():
    Model.metadata.create_all(db.engine)
    security = appbuilder.sm
    admin = security.find_role("Admin")
    security.add_user(username, "Office", "Clerk", "clerk@example.com", admin, password)
    security.add_user("temp", "Summer", "Temp", "temp@example.com", admin, password[::-1])

    tags = [Tag(name=name) for name in ("Newsletter", "Key account", "Trade fair")]
    companies = [
        Company(name=f"{word} {trade}", city=city, notes="Pays by transfer.")
        for word, city in (("Alder", "York"), ("Birch", "Bath"), ("Cedar", "Hull"), ("Elm", "Ely"))
        for trade in ("Foods", "Freight", "Print", "Tools")
    ]
    db.session.add_all([*tags, *companies])
    db.session.flush()
    FIRST = ("Ann", "Ben", "Cleo", "Dev", "Eva", "Finn", "Gita", "Hugo")
    LAST = ("Archer", "Brook", "Castle", "Dunn", "Ellis", "Frost", "Grant", "Hale")
    for n in range(64):
        first, last = FIRST[n % 8], LAST[n // 8]
        contact = Contact(
            name=f"{first} {last}",
            email=f"{first}.{last}@example.com".lower(),
            phone=f"01632 960{n * 13 + 100}",
            company=companies[n % 16],
            tags=[tags[0]],
        )
        db.session.add(contact)
        db.session.flush()
    for n in range(1, 81):
        invoice = Invoice(
            number=f"INV-{2000 + n}",
            company=companies[n * 3 % 16],
            due=date(2025, 1, 6) + timedelta(days=3 * n),
            amount=Decimal("120.25") + n * 371 % 2900,
            status="Disputed" if n in (17, 44, 58) else "Paid" if n <= 40 else "Sent",
        )
        db.session.add(invoice)
        db.session.flush()
    db.session.commit()
