"""A Django site as a Site for the page tools.

site.py       sends each request, under the write guard
sessions.py   gives each caller a real session
hiding.py     keeps hidden models and fields out of its pages
routes.py     lists its routes
"""
