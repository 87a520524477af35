from django.core.management import BaseCommand
from slow.site import place


class Command(BaseCommand):
    def handle(self, **options):
        return place()
