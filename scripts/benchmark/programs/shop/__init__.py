"""A Django site with an admin, an API, pages and a command, on the SQLite file $SHOP_DATABASE."""
