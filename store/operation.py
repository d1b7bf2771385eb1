"""The form of every change to the store other than a write."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Generic, TypeVar

import attrs

from tarry.store.database import Database

if TYPE_CHECKING:
    from tarry.store.transaction import Transaction

T_co = TypeVar("T_co", covariant=True)


class Operation(ABC, Generic[T_co]):
    """A frozen message that the flush supervisor applies inside its next commit.

    `apply` runs on the commit thread, and again if that commit fails, so it changes nothing
    but the transaction. Its caller sees the result once, after the sync that covers it.

    A commit takes all its locks before it applies anything, in one order, so that two hosts cannot
    deadlock. The transaction refuses an operation that reaches for something it has not declared,
    on SQLite too, so an omission fails in any test.
    """

    __slots__ = ()

    @property
    def addresses(self) -> tuple[str, ...]:
        """The addresses that `apply` will touch. The commit locks and loads them all at once."""
        return ()

    def locks(self, db: Database) -> Iterable[str]:
        """The other names that `apply` needs locked. This may query the store to find them."""
        return ()

    @abstractmethod
    def apply(self, tx: "Transaction") -> T_co: ...


@attrs.frozen
class AddressOperation(Operation[T_co]):
    """An operation on one address, which is its first field."""

    address: str

    @property
    def addresses(self) -> tuple[str, ...]:
        return (self.address,)
