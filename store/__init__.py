"""Everything that touches a disk or a database. All of it blocks, and none of it knows trio.

Start with `store.py`, which commits a batch of writes and operations as one transaction.

A write is *queued* until it *lands*, which gives it a `seq` in its address's history. The *head* is
the newest seq. The *read mark* is the newest seq that a model has been given, and what is at or
below it never changes. A write that no disk has taken is *held*, in the host's memory.

A write goes through    admission.py, with repeats.py, subjects.py and then queue.py
A turn goes through     steps.py, calls.py and cancel.py
The databases are       sqlite.py and postgres.py, behind database.py
"""
