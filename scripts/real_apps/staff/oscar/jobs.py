"""A bookshop's staff jobs. The tasks, steps and judges are model-labelled."""

# A job's task says what its function does.
# ruff: noqa: D103

from real_apps.staff.job import PHOTO, job, lines, link, reference, row
from real_apps.staff.judges import adds, keeps, removes, says, says_result, updates

ORDERS = "/dashboard/orders/"
PRODUCTS = "/dashboard/catalogue/products/"


@job(
    "Which books are in order 100035?",
    [f"{ORDERS}100035/"],
    says_result("select title from order_line where order_id = 35"),
)
def books_in_order(tools):
    return "\n".join(lines(tools.open_page(f"{ORDERS}100035/"), r"NW-\d+"))


@job(
    "Cleo Brook is on the phone. What are the numbers of her orders?",
    [ORDERS, f"{ORDERS}?order_number=&name=Brook"],
    says("100008", "100032", "100056", but_not=["100002", "100072"]),
)
def orders_of_customer(tools):
    # Given two names, Oscar finds those who have either.
    found = tools.submit_form(ORDERS, {"Customer name": "Brook"})
    return "\n".join(lines(found, r"\b100\d{3}\b.*Cleo Brook"))


@job(
    "Export February 2024's orders as CSV for the accountant, and tell me their numbers.",
    [ORDERS],
    says_result(
        "select number from order_order where date_placed like '2024-02%'",
        but_not="select number from order_order where date_placed not like '2024-02%'",
    ),
)
def export_orders(tools):
    values = {"Date from": "2024-02-01", "Date to": "2024-02-29", "response_format": "CSV"}
    return "\n".join(lines(tools.submit_form(ORDERS, values), r"^\W*100\d{3}\W*,"))


@job(
    "What was the total of the very first order that we took?",
    [ORDERS, f"{ORDERS}?page=4"],
    says_result("select total_incl_tax from order_order where id = 1"),
)
def oldest_order(tools):
    return row(tools.open_page(ORDERS, {"page": 4}), r"\b100001\b")


@job(
    "Give me the total value of our orders, with tax, for each month of 2024. Count every status.",
    [],
    says_result("select sum(total_incl_tax) from order_order group by substr(date_placed, 1, 7)"),
)
def revenue_by_month(tools):
    asked = {"group_by": ["date_placed__month"], "metrics": ["sum:total_incl_tax"]}
    return tools.call("admin_report", model="order.order", **asked)


@job(
    "Which customer has spent the most with us, over all their orders, and how much?",
    [],
    says_result(
        "select first_name, last_name, sum(total_incl_tax) from order_order"
        " join auth_user on auth_user.id = user_id group by user_id order by 3 desc limit 1"
    ),
)
def best_customer(tools):
    asked = {"group_by": ["user"], "metrics": ["sum:total_incl_tax"], "limit": 1}
    return tools.call("admin_report", model="order.order", order_by="-sum:total_incl_tax", **asked)


@job(
    "We have started on order 100061. Mark it as being processed.",
    [f"{ORDERS}100061/"],
    updates("order_order", "number = '100061'", status="Being processed"),
)
def change_order_status(tools):
    tools.submit_form(f"{ORDERS}100061/", {"New order status": "Being processed"}, "Change status")


@job(
    'Put a note on order 100063: "Customer rang, deliver after 5pm".',
    [f"{ORDERS}100063/"],
    adds("order_ordernote", "order_id = 63 and message like 'Customer rang, deliver after 5pm%'"),
    keeps("order_order"),
)
def add_order_note(tools):
    note = {"Message": "Customer rang, deliver after 5pm"}
    tools.submit_form(f"{ORDERS}100063/", note, "Save note")


@job(
    "Order 100062 should go to 9 Canal Wharf instead. The town and postcode stay the same.",
    [f"{ORDERS}100062/", f"{ORDERS}100062/shipping-address/"],
    updates("order_shippingaddress", "id = 62", ["search_text"], line1="9 Canal Wharf"),
)
def correct_address(tools):
    page = link(tools.open_page(f"{ORDERS}100062/"), "shipping-address")
    tools.submit_form(page, {"First line of address": "9 Canal Wharf"})


@job(
    "Orders 100057, 100058 and 100059 have all arrived. Mark them complete.",
    [ORDERS],
    updates("order_order", "id in (57, 58, 59)", status="Complete"),
)
def complete_orders(tools):
    values = {"selected_order": ["57", "58", "59"], "new_status": "Complete"}
    tools.submit_form(ORDERS, values, "Change status")


@job(
    "Record that everything in order 100054 was dispatched, with the reference RM123456GB.",
    [f"{ORDERS}100054/"],
    adds("order_shippingevent", "order_id = 54 and notes = 'RM123456GB'"),
    adds("order_shippingeventquantity", "line_id = 108 and quantity = 1"),
)
def record_dispatch(tools):
    values = {
        "selected_line": ["108"],
        "line_action": "Create shipping event",
        "shipping_event_type": "Dispatched",
        "reference": "RM123456GB",
    }
    tools.submit_form(f"{ORDERS}100054/", values, "Go!")


@job(
    "The Painted Harbour now costs 14.25, and we counted 350 copies. Please update it.",
    ["/dashboard/catalogue/?title=Painted+Harbour", f"{PRODUCTS}41/"],
    updates("partner_stockrecord", "id = 41", ["date_updated"], price=14.25, num_in_stock=350),
    keeps("catalogue_product", ["date_updated"]),
    keeps("catalogue_productcategory"),
)
def change_price_and_stock(tools):
    found = tools.submit_form("/dashboard/catalogue/", {"Product title": "Painted Harbour"})
    values = {"stockrecords-0-price": "14.25", "stockrecords-0-num_in_stock": 350}
    tools.submit_form(link(found, r"/products/41/(\?|$)"), values, "Save")


@job(
    'Add the book "Bread at Home" under Cookery, UPC 9781111111111. Northern Warehouse has 20'
    " copies as NW-900, at 18.50.",
    ["/dashboard/catalogue/", f"{PRODUCTS}create/book/"],
    adds("catalogue_product", "title = 'Bread at Home' and upc = '9781111111111' and is_public"),
    adds("catalogue_productcategory", "category_id = 3"),
    adds("partner_stockrecord", "partner_sku = 'NW-900' and price = 18.5 and num_in_stock = 20"),
)
def add_product(tools):
    values = {
        "Title": "Bread at Home",
        "UPC": "9781111111111",
        "productcategory_set-0-category": "Cookery",
        "stockrecords-0-partner": "Northern Warehouse",
        "stockrecords-0-partner_sku": "NW-900",
        "stockrecords-0-num_in_stock": 20,
        "stockrecords-0-price": "18.50",
    }
    tools.submit_form(f"{PRODUCTS}create/book/", values, "Save")


@job(
    f"Add this cover photo to The Painted Orchard. It is photo.png, in base64: {PHOTO['base64']}",
    [f"{PRODUCTS}42/"],
    adds("catalogue_productimage", "product_id = 42 and original like '%.png'"),
    keeps("catalogue_product", ["date_updated"]),
    keeps("partner_stockrecord", ["date_updated"]),
)
def upload_cover(tools):
    tools.submit_form(f"{PRODUCTS}42/", {"images-0-original": PHOTO}, "Save")


@job(
    'Approve the review that is headed "Arrived in time".',
    ["/dashboard/reviews/"],
    updates("reviews_productreview", "id = 3", status=1),
)
def approve_review(tools):
    values = {"selected_review": ["3"], "status": "Approved"}
    tools.submit_form("/dashboard/reviews/", values, "Update")


@job(
    "Make a voucher called Book club, code CLUB10, for the Welcome discount. It runs from 1 March"
    " to 31 March 2030, and each customer may use it once.",
    ["/dashboard/vouchers/", "/dashboard/vouchers/create/"],
    adds(
        "voucher_voucher",
        "name = 'Book club' and code = 'CLUB10' and usage = 'Once per customer'"
        " and start_datetime like '2030-03-01%' and end_datetime like '2030-03-31%'",
    ),
    adds("voucher_voucher_offers", "conditionaloffer_id = 2"),
)
def create_voucher(tools):
    values = {
        "Name": "Book club",
        "Code": "CLUB10",
        "Start datetime": "2030-03-01 00:00",
        "End datetime": "2030-03-31 23:59",
        "Usage": "Can only be used once per customer",
        "offers": ["Welcome discount"],
    }
    tools.submit_form(
        tools.find_page("create voucher", "/dashboard/vouchers/create/"), values, "Save"
    )


@job(
    "We no longer work with Closed Depot. Delete it from our fulfilment partners.",
    ["/admin/partner/partner/"],
    removes("partner_partner", "name = 'Closed Depot'"),
)
def delete_partner(tools):
    values = {"action": "delete_selected", "_selected_action": ["2"]}
    question = tools.submit_form("/admin/partner/partner/", values, "Go")
    tools.submit_form(reference(question), button="Yes, I\N{RIGHT SINGLE QUOTATION MARK}m sure")


@job(
    "List The Painted Meadow under Travel as well as where it is now.",
    ["/admin/catalogue/product/?q=Painted+Meadow", "/admin/catalogue/product/44/change/"],
    adds("catalogue_productcategory", "product_id = 44 and category_id = 2"),
    keeps("catalogue_product", ["date_updated"]),
)
def add_category_row(tools):
    tools.call("admin_search", model="catalogue.product", query="Painted Meadow")
    values = {"productcategory_set-1-category": "Travel"}
    tools.submit_form("/admin/catalogue/product/44/change/", values, "Save")
