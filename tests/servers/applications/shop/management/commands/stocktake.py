from django.core.management import BaseCommand, CommandError


class Command(BaseCommand):
    help = "Count the stock."

    def add_arguments(self, parser):
        parser.add_argument("shelves", nargs="*")
        parser.add_argument("--label")
        parser.add_argument("--times", type=int, default=1)
        parser.add_argument("--noinput", action="store_false", dest="interactive")

    def handle(self, shelves, label, times, interactive, **options):
        if label == "bad":
            self.stderr.write("Shelf 3 fell.")
            raise CommandError("The count is off.")
        if label == "ask" and interactive:
            input("Sure? ")
        self.stdout.write(self.style.SUCCESS(f"{shelves} {label} {times} {options['settings']}"))
