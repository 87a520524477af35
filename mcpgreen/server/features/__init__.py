"""What a server offers: tools, resources and prompts, and the requests that list and use them.

    what is offered      sources (Entry, Source), function_entry (an Entry of a function), options
    where it is held     catalog
    the requests         tools, resources, prompts, completion, subscriptions, lifecycle
    how an entry runs    invoke, then ratelimits, turns and toolcall; errors if it raises
    what users add       extensions, apps

Each group of requests is an Extension, which app.py adds to every Server.
"""
