from django.contrib import admin

from clinic.models import Record


@admin.register(Record)
class RecordAdmin(admin.ModelAdmin):
    list_display = search_fields = ["marker"]

    def get_queryset(self, request):
        return super().get_queryset(request).filter(owner=request.user)
