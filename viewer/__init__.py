"""The pages of `view` and `report`, and what `show`, `diff` and `search` print.

One front end, in `static/`, draws the same documents from either source: `server.py` makes each
when it is asked for, and `report.py` packs them all into the page.
"""
