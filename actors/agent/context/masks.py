"""Hiding from one model the entries that its provider has rejected."""

from collections.abc import Container, Iterable, Sequence

import attrs

from tarry.actors.agent.context import prompt
from tarry.actors.agent.context.prompt import PromptEntry
from tarry.messages.history import Masks, View


def hidden(
    entries: Iterable[PromptEntry], masked: Container[int] = (), imageless: Container[int] = ()
) -> list[PromptEntry]:
    """The entries, with markers for some. A result whose call is masked is shown as a notice."""
    shown, masked_calls = [], set()
    for entry in entries:
        message = entry.message
        if entry.seq in masked:
            masked_calls |= {call.id for call in message.calls}
            entry = PromptEntry(
                entry.seq, prompt.masked(entry.seq, message), "", prompt.MARKER_TOKENS
            )
        elif entry.seq in imageless:
            entry = attrs.evolve(entry, message=prompt.without_images(message))
        if message.call_id in masked_calls:
            entry = attrs.evolve(entry, message=prompt.unpaired(entry.message))
        shown.append(entry)
    return shown


def shown_to(
    model: str | None, entries: Sequence[PromptEntry], view: View
) -> Sequence[PromptEntry]:
    """The entries as one model gets them, or with all that any model rejects hidden."""
    for masks in view.masks:
        if model in (None, masks.model):
            entries = hidden(entries, masks.masked, masks.imageless)
    return entries


def with_mask(view: View, model: str, seq: int, *, only_attachments: bool) -> View | None:
    """The view with one more entry hidden from a model, or None if it is hidden already."""
    old = next((each for each in view.masks if each.model == model), Masks(model))
    if seq in (*view.masked, *old.masked) or (only_attachments and seq in old.imageless):
        return None
    if only_attachments:
        new = attrs.evolve(old, imageless=(*old.imageless, seq))
    else:
        new = attrs.evolve(old, masked=(*old.masked, seq))
    return attrs.evolve(view, masks=(*[each for each in view.masks if each is not old], new))


def masks_after(view: View, floor: int) -> tuple[Masks, ...]:
    """The masks that are still needed once the entries up to `floor` have left the context."""
    kept = [
        Masks(
            each.model,
            tuple(seq for seq in each.masked if seq > floor),
            tuple(seq for seq in each.imageless if seq > floor),
        )
        for each in view.masks
    ]
    return tuple(each for each in kept if each.masked or each.imageless)
