from django.db import models


class Record(models.Model):
    owner = models.ForeignKey("auth.User", models.CASCADE)
    marker = models.TextField()

    def __str__(self):
        return self.marker
