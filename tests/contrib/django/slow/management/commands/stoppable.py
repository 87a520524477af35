import signal

from django.core.management import BaseCommand


class Command(BaseCommand):
    def handle(self, **options):
        signal.signal(signal.SIGUSR1, signal.SIG_DFL)
        return "Handling."
