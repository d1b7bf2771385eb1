"""Pages: telling people of an urgent write that no model has answered.

watchlist.py    The urgent writes that this host knows of. It works without the store.
pager.py        The service that decides when a page is due.
reasons.py      Why an address has not answered.
line.py         Where an address's pages go, and posting them there until they arrive.
wording.py      What a post says.
"""
