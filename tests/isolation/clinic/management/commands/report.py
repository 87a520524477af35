import time

from clinic import tenants
from django.core.management.base import BaseCommand


class Command(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("text")

    def handle(self, text, **options):
        print("Found", tenants.kept())
        tenants.keep(text)
        time.sleep(0.01)
        self.stdout.write(f"Reported {text}")
