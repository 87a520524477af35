from django.db import models


class Carrier(models.Model):
    name = models.CharField(max_length=50)
    api_key = models.CharField(max_length=50)
    pin = models.IntegerField(default=4321)

    def __str__(self):
        return f"{self.name} {self.api_key[:9]}"


class Customer(models.Model):
    name = models.CharField(max_length=50)

    def __str__(self):
        return self.name


class Order(models.Model):
    title = models.CharField(max_length=50)
    status = models.CharField(max_length=9, choices=[("o", "Open"), ("s", "Shipped")], default="o")
    total = models.PositiveIntegerField(default=0)
    customer = models.ForeignKey(Customer, models.CASCADE, null=True, blank=True)
    receipt = models.FileField(blank=True)

    def __str__(self):
        return self.title


class Payment(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)
    amount = models.IntegerField()


class Profile(models.Model):
    user = models.OneToOneField("auth.User", models.CASCADE)
    motto = models.CharField(max_length=50, default="")
    last_seen = models.DateTimeField(null=True)
    modified = models.DateTimeField(auto_now=True)


class TrainingSession(models.Model):
    expires_at = models.DateField(null=True)


class Catalog(models.Model):
    pass


class WorkLog(models.Model):
    pass
