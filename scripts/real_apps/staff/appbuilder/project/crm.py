"""Models and views, written as in Flask-AppBuilder's quick start and examples."""

# ruff: noqa: RUF012

from pathlib import Path

from flask import Flask, redirect
from flask_appbuilder import AppBuilder, Model, ModelView, action
from flask_appbuilder.models.mixins import FileColumn
from flask_appbuilder.models.sqla.base import SQLA
from flask_appbuilder.models.sqla.interface import SQLAInterface
from sqlalchemy import (
    Boolean,
    Column,
    Date,
    Enum,
    ForeignKey,
    Integer,
    Numeric,
    String,
    Table,
    Text,
)
from sqlalchemy.orm import relationship

HERE = Path(__file__).parent
app = Flask(__name__)
app.config.update(
    SECRET_KEY="an example of a key that is long enough",
    SQLALCHEMY_DATABASE_URI=f"sqlite:///{HERE}/db.sqlite3",
    UPLOAD_FOLDER=f"{HERE}/uploads/",
    APP_NAME="Accounts",
)
contact_tags = Table(
    "contact_tag",
    Model.metadata,
    Column("contact_id", ForeignKey("contact.id")),
    Column("tag_id", ForeignKey("tag.id")),
)


class Named:
    """A record that is shown by its name."""

    id = Column(Integer, primary_key=True)
    name = Column(String(100), unique=True, nullable=False)

    def __repr__(self):
        return self.name


class Company(Named, Model):
    """A customer."""

    __tablename__ = "company"
    city = Column(String(50))
    notes = Column(Text)


class Tag(Named, Model):
    """A mailing list or the like."""

    __tablename__ = "tag"


class Contact(Named, Model):
    """A person at a customer."""

    __tablename__ = "contact"
    email = Column(String(100))
    phone = Column(String(20))
    active = Column(Boolean, default=True)
    company_id = Column(ForeignKey("company.id"), nullable=False)
    company = relationship(Company)
    tags = relationship(Tag, secondary=contact_tags)


class Invoice(Model):
    """A bill to a customer."""

    __tablename__ = "invoice"
    id = Column(Integer, primary_key=True)
    number = Column(String(20), unique=True, nullable=False)
    company_id = Column(ForeignKey("company.id"), nullable=False)
    company = relationship(Company)
    due = Column(Date, nullable=False)
    amount = Column(Numeric(10, 2), nullable=False)
    status = Column(Enum("Draft", "Sent", "Paid", "Disputed"), nullable=False)


class Contract(Named, Model):
    """A signed paper."""

    __tablename__ = "contract"
    file = Column(FileColumn, nullable=False)


class ContactView(ModelView):
    """The pages of contacts."""

    datamodel = SQLAInterface(Contact)
    list_columns = ["name", "company", "email", "phone", "active"]


class InvoiceView(ModelView):
    """The pages of invoices."""

    datamodel = SQLAInterface(Invoice)
    list_columns = ["number", "company", "due", "amount", "status"]

    @action("mark_paid", "Mark as paid", "Mark these as paid?", "fa-check")
    def mark_paid(self, invoices):
        for invoice in invoices if isinstance(invoices, list) else [invoices]:
            invoice.status = "Paid"
            self.datamodel.edit(invoice)
        self.update_redirect()
        return redirect(self.get_redirect())


class CompanyView(ModelView):
    """The pages of companies, with a tab for each one's contacts and invoices."""

    datamodel = SQLAInterface(Company)
    list_columns = ["name", "city"]
    related_views = [ContactView, InvoiceView]


class TagView(ModelView):
    """The pages of tags."""

    datamodel = SQLAInterface(Tag)


class ContractView(ModelView):
    """The pages of contracts."""

    datamodel = SQLAInterface(Contract)
    list_columns = ["name"]


db = SQLA(app)
with app.app_context():
    appbuilder = AppBuilder(app, db.session)
    appbuilder.add_view(CompanyView, "Companies", category="Customers")
    appbuilder.add_view(ContactView, "Contacts", category="Customers")
    appbuilder.add_view(TagView, "Tags", category="Customers")
    appbuilder.add_view(InvoiceView, "Invoices", category="Billing")
    appbuilder.add_view(ContractView, "Contracts", category="Billing")
