from django.core.management import BaseCommand
from slow.stopping import handle_signals


class Command(BaseCommand):
    def handle(self, **options):
        return handle_signals()
