"""Glue for Django, Flask, Celery and OpenTelemetry, imported only when asked for."""
