from django.conf import settings
from django.db import models


class Order(models.Model):
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    item = models.CharField(max_length=50)
    state = models.IntegerField(choices=[(1, "Open"), (2, "Sent")], default=1)
    note = models.TextField(blank=True)
    margin = models.IntegerField(default=0)

    def __str__(self):
        return self.item


class Line(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)
    text = models.CharField(max_length=50)


class Key(models.Model):
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    text = models.CharField(max_length=50)
    may_write = models.BooleanField()


class Visit(models.Model):
    said = models.TextField()
