from django.contrib.auth.models import Permission, User
from django.core.management import BaseCommand, call_command
from shop.models import Key, Line, Order


class Command(BaseCommand):
    def handle(self, **options):
        call_command("migrate", run_syncdb=True, verbosity=0)
        for name in ("ann", "bob", "gone", "root", "guest"):
            user = User.objects.create(username=name, password="pbkdf2_sha256$1$salt$" + "h" * 43)
            user.is_staff, user.is_active = name != "guest", name != "gone"
            user.is_superuser = name == "root"
            user.save()
            user.user_permissions.set(Permission.objects.filter(codename="view_order"))
            for text in (name, f"{name}-gets", f"{name}-old"):
                Key.objects.create(user=user, text=text, may_write=True)
            Key.objects.create(user=user, text=f"{name}-reads", may_write=False)
            order = Order.objects.create(owner=user, item=f"{name}'s hat", note="Red", margin=7)
            Line.objects.create(order=order, text="Brim")
