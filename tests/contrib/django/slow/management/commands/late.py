from django.core.management import BaseCommand


class Command(BaseCommand):
    def handle(self, **options):
        from slow.stopping import handle_signals

        return handle_signals()
