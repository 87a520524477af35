"""Calls the page tools as a member of staff would."""


class Clerk:
    def __init__(self, client):
        self.client = client

    def call(self, tool, **arguments):
        return self.client.call_tool(tool, arguments)

    def open(self, path, **query):
        return self.call("open_page", path=path, query=query).raise_for_error().text

    def refusal(self, path, **query):
        result = self.call("open_page", path=path, query=query)
        assert result.is_error, result.text
        return result.text

    def submit(self, page, values=None, button=None):
        result = self.call("submit_form", page=page, values=values, button=button)
        return result.raise_for_error().text

    def rejection(self, page, values=None, button=None):
        result = self.call("submit_form", page=page, values=values, button=button)
        assert result.is_error, result.text
        return result.text

    def is_read_only(self):
        (tool,) = [each for each in self.client.tools() if each.name == "open_page"]
        return bool((tool.raw.get("annotations") or {}).get("readOnlyHint"))


def reference_in(text):
    return text.partition("page: ")[2].split()[0]
