"""HTML and icons in the admin's cells and names go out as the words that they show."""

from tests.contrib.django.test_redirects import run_site

ICON = '<span class="material-symbols-outlined">{}</span>'.format
CELLS = {
    "<b>Tea &amp; cake</b>": "Tea & cake",
    f"{ICON('check_circle')}Paid": "Paid",
    '<a href="/"><i class="material-icons">open_in_new</i> View</a>': "View",
    ICON("check_circle"): "yes",
    ICON("cancel"): "no",
    ICON("check_box_outline_blank"): "no",
    ICON("lock_open"): "(lock open icon)",
    '<span title="On hold"><i class="material-icons">pause</i></span>': "On hold",
    '<i class="fa fa-times"></i>': "no",
    '<img src="/static/admin/img/icon-yes.svg" alt="True">': "True",
    '<img src="/static/admin/img/icon-no.svg">': "no",
    "<style>b { color: red }</style><script>go('<b>')</script>Late": "Late",
    "<svg><title>clock</title><svg><text>9</text></svg></svg> Due": "Due",
    "1 Mill Lane<br>Leeds": "1 Mill Lane\nLeeds",
    "<ul>\n  <li>a</li>\n  <li>b <b>c</b>d</li>\n</ul>": "a\nb cd",
    "<table><tr><td>1</td><td>2</td></tr><tr><td>3</td></tr></table>": "1 | 2\n3",
    "<pre>a:\n  b</pre>": "a:\n  b",
    "1 < 2 <!-- hunter2 -->": "1 < 2",
}
PROGRAM = """
import json
from django.contrib import admin
from django.contrib.auth.models import Group, User
from django.utils.functional import lazy
from django.utils.safestring import mark_safe

class Members(admin.TabularInline):
    model = User.groups.through
    verbose_name_plural = mark_safe('<i class="material-icons">people_alt</i> <b>Members</b>')

group_admin = admin.site._registry[Group]
group_admin.inlines = [Members]
Group._meta.verbose_name_plural = '<i class="fa fa-users"></i> Teams'
User.objects.get().groups.add(1)
assert '"name":"Teams"' in call("admin_models")
assert list(json.loads(call("admin_get", model="auth.group", pk=1))["inlines"]) == ["Members"]

def cell(value):
    group_admin.shown = lambda group: value
    group_admin.list_display = ["shown"]
    (rows,) = [v for v in json.loads(call("admin_search", model="auth.group")).values()
               if isinstance(v, list) and v and isinstance(v[0], dict)]
    return rows[0]["shown"]

for markup, words in CELLS.items():
    assert cell(mark_safe(markup)) == words, (markup, cell(mark_safe(markup)))
assert cell(lazy(mark_safe, str)("<b>Lazy</b>")) == "Lazy"
User.objects.update(password="two\\n  lines", first_name="two\\n  lines")
user_admin = admin.site._registry[User]
user_admin.list_display = [lambda user: mark_safe(f"<b>{user.first_name}</b>")]
assert "lines" not in call("admin_search", model="auth.user")
# The page escapes what is not safe, so its tags are data.
assert cell("<b>Typed</b> &amp;") == "<b>Typed</b> &amp;"
"""


def test_cells_and_names_are_text(tmp_path):
    run_site(tmp_path, f"CELLS = {CELLS!r}\n{PROGRAM}")
