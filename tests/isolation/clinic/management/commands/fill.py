from clinic.models import Record
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.core.management.base import BaseCommand
from django.db import connection
from rest_framework.authtoken.models import Token


class Command(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("people", nargs="+", help="Each is name:token:marker.")

    def handle(self, people, **options):
        call_command("migrate", verbosity=0)
        with connection.schema_editor() as editor:
            editor.create_model(Record)
        for name, token, marker in (each.split(":") for each in people):
            user = User.objects.create(username=name, is_staff=True)
            user.user_permissions.set(Permission.objects.all())
            Token.objects.create(user=user, key=token)
            Record.objects.create(owner=user, marker=marker)
