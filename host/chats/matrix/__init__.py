"""Matrix, through its client-server API and the access token of an ordinary account."""

from tarry.chats.matrix.adapter import MatrixAdapter

__all__ = ["MatrixAdapter"]
