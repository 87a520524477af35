import celery

app = celery.Celery("clinic")


@app.task
def export(text: str):
    return f"Exported {text}"
