"""Makes up a bookshop: 48 books, 30 customers, 72 orders and 12 reviews."""

import os
import shutil
import sys
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import django
import oscar
from django.apps import apps
from django.core.management import call_command

os.environ["DJANGO_SETTINGS_MODULE"] = "shop_settings"
django.setup()
call_command("migrate", verbosity=0)
Path("media").mkdir()
shutil.copy(Path(oscar.__file__).parent / "static/oscar/img/image_not_found.jpg", "media")


def create(model, **fields):
    """Make one record."""
    return apps.get_model(model).objects.create(**fields)


def place_order(number, user, products, placed):
    """Place an order as the checkout does."""
    from oscar.apps.checkout.calculators import OrderTotalCalculator
    from oscar.apps.order.utils import OrderCreator
    from oscar.apps.partner.strategy import Default
    from oscar.apps.shipping.methods import Free

    basket = create("basket.Basket", owner=user)
    basket.strategy = Default()
    for quantity, product in enumerate(products, 1):
        basket.add_product(product, quantity)
    address = create(
        "order.ShippingAddress",
        first_name=user.first_name,
        last_name=user.last_name,
        line1=f"{number % 100 + 3} Mill Lane",
        line4="Leeds",
        postcode=f"LS{number % 9 + 1} 4AB",
        country_id="GB",
    )
    charge = Free().calculate(basket)
    total = OrderTotalCalculator().calculate(basket, charge)
    order = OrderCreator().place_order(
        basket, total, Free(), charge, user, address, order_number=number, date_placed=placed
    )
    basket.submit()
    return order


username, password = sys.argv[1:]
apps.get_model("auth.User").objects.create_superuser(username, "clerk@example.com", password)
create("address.Country", iso_3166_1_a2="GB", printable_name="UK", is_shipping_country=True)
warehouse = create("partner.Partner", name="Northern Warehouse")
create("partner.Partner", name="Closed Depot")
book = create("catalogue.ProductClass", name="Book")
Category = apps.get_model("catalogue.Category")
categories = [Category.add_root(name=name) for name in ("Fiction", "Travel", "Cookery")]
create("order.ShippingEventType", name="Dispatched")
card = create("payment.SourceType", name="Card")

books = []
for adjective in ("Silent", "Copper", "Winter", "Hidden", "Distant", "Painted"):
    for noun in ("Harbour", "Orchard", "Lantern", "Meadow", "Compass", "Kitchen", "River", "Atlas"):
        n = len(books) + 1
        product = create(
            "catalogue.Product",
            product_class=book,
            title=f"The {adjective} {noun}",
            upc=f"97800000{n:05}",
            description=f"<p>A book about a {noun.lower()}.</p>",
        )
        product.categories.add(categories[n % 3])
        create(
            "partner.StockRecord",
            product=product,
            partner=warehouse,
            partner_sku=f"NW-{n:03}",
            price=Decimal("5.49") + n % 17,
            num_in_stock=100 + 7 * n,
            low_stock_threshold=500 if n == 12 else None,
        )
        books.append(product)

customers = [
    create(
        "auth.User",
        username=f"{first}.{last}".lower(),
        email=f"{first}.{last}@example.com".lower(),
        first_name=first,
        last_name=last,
    )
    for last in ("Archer", "Brook", "Castle", "Dunn", "Ellis")
    for first in ("Ann", "Ben", "Cleo", "Dev", "Eva", "Finn")
]

START = datetime(2024, 1, 3, 10, tzinfo=timezone.utc)
for n in range(1, 73):
    bought = [books[(n * 7 + line * 11) % 40] for line in range(n % 3 + 1)]
    order = place_order(100000 + n, customers[n % 24], bought, START + timedelta(days=2.5 * n))
    if n <= 50:
        order.status = "Cancelled" if n % 16 == 0 else "Complete"
    elif n <= 60:
        order.status = "Being processed"
    order.save()
    create("payment.Source", order=order, source_type=card, amount_allocated=order.total_incl_tax)

for n in range(1, 13):
    create(
        "reviews.ProductReview",
        product=books[n],
        user=customers[n],
        score=n % 5 + 1,
        title={3: "Arrived in time", 4: "Cheap watches here"}.get(n, f"A good read, part {n}"),
        body="I read it in one sitting.",
        status=0 if n <= 6 else 1,
    )

create("offer.Range", name="Summer reading", description="For the beach").add_product(books[0])
everything = create("offer.Range", name="All books", includes_all_products=True)
for name, kind in (("Spring sale", "Site"), ("Welcome discount", "Voucher")):
    create(
        "offer.ConditionalOffer",
        name=name,
        offer_type=kind,
        condition=create("offer.Condition", range=everything, type="Count", value=1),
        benefit=create("offer.Benefit", range=everything, type="Percentage", value=10),
    )
