"""Several operations as one."""

from collections.abc import Sequence
from typing import TypeVar

import attrs

from tarry.store.database import Database
from tarry.store.operation import Operation
from tarry.store.transaction import Transaction

T = TypeVar("T")


@attrs.frozen
class Atomic(Operation[list[T]]):
    """Apply several operations in order, in one commit. Gives their results."""

    operations: Sequence[Operation[T]]

    @property
    def addresses(self) -> tuple[str, ...]:
        return tuple(name for operation in self.operations for name in operation.addresses)

    def locks(self, db: Database) -> list[str]:
        return [name for operation in self.operations for name in operation.locks(db)]

    def apply(self, tx: Transaction) -> list[T]:
        return [operation.apply(tx) for operation in self.operations]
