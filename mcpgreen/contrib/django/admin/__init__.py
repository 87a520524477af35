"""Serves a Django site's admin, to read, as four tools.

Each tool requests the user's own admin page, so the site's middleware and permissions all apply.
The page's view runs, but its template's context is read in place of its HTML.

- `tools` has the tools, and makes the request.
- `pages` reads the index and one record's page.
- `changelist`, `filters` and `pagination` read a list page.
- `columns` says what a list may be sorted and totalled by.
- `report`, `groups` and `metrics` have the database total a list.
- `querysets` copes with the shapes of the site's querysets, and `links` gives pages' paths.
- `records` turns a record into data. All that a caller is shown of one passes through it.
- `markup` turns the HTML of a cell or a name into words.
- `policy` decides what is hidden, and `read_tracking` sees when the site's code uses any of that.
"""
