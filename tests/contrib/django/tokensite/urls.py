from django.conf import settings
from django.urls import path

urlpatterns = []

if "oauth2_provider" in settings.INSTALLED_APPS and hasattr(settings, "REST_FRAMEWORK"):
    from oauth2_provider.contrib import rest_framework as toolkit
    from rest_framework import authentication, permissions
    from rest_framework.response import Response
    from rest_framework.views import APIView

    class Who(APIView):
        permission_classes = (permissions.IsAuthenticated,)
        required_scopes = ["write"]

        def post(self, request):
            by = type(request.successful_authenticator).__name__
            return Response(
                {
                    "user": request.user.username,
                    "by": by,
                    "url": request.build_absolute_uri(request.path),
                }
            )

    urlpatterns = [
        path("who/", Who.as_view()),
        path("write/", Who.as_view(permission_classes=[toolkit.TokenHasReadWriteScope])),
        path("either/", Who.as_view(permission_classes=[toolkit.IsAuthenticatedOrTokenHasScope])),
        path(
            "browser/", Who.as_view(authentication_classes=[authentication.SessionAuthentication])
        ),
    ]
