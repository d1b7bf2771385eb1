"""Tools in worker processes, where none can stall or crash the host.

    In the host                                  Outside it
    supervisor  all the host's modules           keeper   ends all that a worker leaves behind
    pool        the workers of one module        main     imports the module, and reads requests
    worker      the calls in one worker          calls    runs and stops calls
    process     its process, socket and output   children finds the processes of a call
                                                 threads  finds the threads of a call
                                                 prints   marks output with the call's id

`protocol` has what the two sides say to each other.
"""
