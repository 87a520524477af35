"""Makes plain data of a page, and judges its addresses and its secrets. There is no I/O here.

addresses.py        which addresses are the site's, and which of those are served
charsets.py         bytes to text and back, as a browser has it
document.py         a page's tree; `tree.py` walks in it
forms.py            its forms and controls; `sanitizing.py` gives each input's first value
formsets.py         the rows that can be added to a form
scripts.py          the strings and functions in a page's scripts
script_buttons.py   links whose script only sends a form
messages.py         what the site says of the last request; `field_errors.py` finds each one's field
wording.py          whether a sentence reports a refusal or a success
passwords.py        fields that take a password
secret_names.py     which names are those of secrets
masking.py          blanks secrets in text; `text_search.py` finds the values that are known
secret_labels.py    secrets beside a label
secret_columns.py   secrets in a table; `sql_inserts.py` has those in SQL
markup.py           keeps a page's words from posing as our markup
collector.py        pauses the garbage collector for a very long page
"""
