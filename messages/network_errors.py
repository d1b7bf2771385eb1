"""Says why a request over the network failed, without quoting an error that may hold its URL."""

import errno
import os
import socket
import ssl


def name_failure(error: BaseException) -> str:
    """Give the system's reason, which libraries wrap in errors of their own, or else the type."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        seen.append(cause)
        match cause:
            case ssl.SSLCertVerificationError():
                return "its TLS certificate was not accepted"
            case ssl.SSLError():
                return "TLS failed"
            case socket.gaierror():
                return "its host name was not found"
            case OSError(errno=int(number)) if number in errno.errorcode:
                return os.strerror(number).lower()
            case BaseExceptionGroup():  # Each of a host's addresses has failed.
                cause = cause.exceptions[0]
            case _:
                cause = cause.__cause__ or cause.__context__
    return type(error).__name__
