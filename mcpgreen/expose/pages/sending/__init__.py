"""Carries out `submit_form`.

submitting.py       its steps in order, and the one request
scripted.py         whether only a script could send the form
script_replies.py   an answer that is only a script
refusals.py         whether the site's answer is a refusal
outcomes.py         that answer as the result
"""
