"""A management command."""

from typing import Any

from django.core.management import BaseCommand
from shop.models import Order


class Command(BaseCommand):
    """Prints a line for each of the first orders."""

    def add_arguments(self, parser: Any) -> None:
        """Take the number of orders."""
        parser.add_argument("--rows", type=int)

    def handle(self, rows: int, **options: Any) -> None:
        """Print them."""
        for order in Order.objects.all()[:rows]:
            self.stdout.write(f"{order.reference} {order.total}")
