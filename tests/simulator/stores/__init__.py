"""The stores that a run may have. Like `adapter`, these modules follow Tarry's internals.

A store is a context manager that lasts for one run. Its `attach(machine)` gives a machine its
`backend`, the `store_faults` that it may meet, and its `db`, of which features may use:

    db.real      a connection that meets no fault, with `query(sql, parameters)`
    db.rejects   text that the store refuses in any new row, as a constraint would

SQL for `db.real` has to be in the dialect that both stores share, with `?` for parameters. Without
`ORDER BY`, the two may give rows in different orders.

A store that `has_server` can also `go_down()` and `come_up()`.
"""
