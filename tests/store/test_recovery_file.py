import zlib
from pathlib import Path

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tarry import BootError
from tarry.messages.codec import to_json
from tarry.messages.history import Channel, Message
from tarry.messages.writes import Keyed, WakeTiming, Write
from tarry.store.disk import Disk
from tarry.store.recovery import RecoveryFile, encode
from tarry.testing.memory import MemoryDisk

quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)
texts = st.text(max_size=20)
writes = st.builds(
    Write,
    address=texts,
    id=texts,
    at=st.floats(0, 2e9),
    body=texts,
    size=st.integers(0, 1 << 30),
    wake=st.none() | st.builds(WakeTiming, texts),
    keyed=st.none() | st.builds(Keyed, texts, st.booleans()),
)
files = st.lists(writes, min_size=1, max_size=4)


def holding(data):
    disk = MemoryDisk()
    disk.files[Path("file")] = bytearray(data)
    return RecoveryFile(disk, Path("file"))


def load(data):
    return [write for write, _ in holding(data).read()]


@quick
@given(files, st.data(), st.integers(0, 9))
def test_any_truncation_loads_every_whole_entry(written, data, zeros):
    whole = b"".join(map(encode, written))
    kept = whole[: data.draw(st.integers(0, len(whole)))]
    count = whole[: len(kept) + 1].count(b"\n")
    assert load(kept) == written[:count]
    if not kept.endswith(b"}"):
        assert load(kept + bytes(zeros)) == written[:count]


@quick
@given(files, st.data(), st.binary(max_size=4), st.integers(0, 4))
def test_any_other_damage_is_named_or_harmless(written, data, junk, cut):
    whole = b"".join(map(encode, written))
    at = data.draw(st.integers(0, len(whole) - 1 - cut))
    try:
        assert load(whole[:at] + junk + whole[at + cut :]) == written  # White space, at most.
    except BootError as error:
        assert f"file is damaged at line {whole[:at].count(10) + 1}" in str(error) or (
            {10, 13} & set(junk) and "file is damaged at line" in str(error)
        )


@quick
@given(files, st.binary(min_size=1, max_size=1))
def test_a_damaged_last_newline_loses_no_entry_silently(written, junk):
    try:
        assert load(b"".join(map(encode, written))[:-1] + junk) == written
    except BootError as error:
        assert f"line {len(written)}" in str(error)


@pytest.mark.parametrize(
    "edit",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: data.rstrip(),
        lambda data: b"\n" + data.replace(b"\n", b"\n\n"),
    ],
)
def test_a_file_saved_by_an_editor_loads_and_takes_more(edit):
    written = [Write("a", str(number), 0.0, "{}", 2) for number in range(3)]
    file = holding(edit(b"".join(map(encode, written[:2]))))
    *_, (_, end) = file.read()
    file.append(end, written[2:])
    assert [write for write, _ in file.read()] == written


def test_entries_larger_than_a_block_are_read_from_any_offset(tmp_path):
    written = [Write("a", str(number), 0.0, "x" * 1_500_000, 2) for number in range(3)]
    file = RecoveryFile(Disk(), tmp_path / "file")
    middle = file.append(0, written[:1])
    end = file.append(middle, written[1:])
    assert [write for write, _ in file.read(middle, end)] == written[1:]
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600


def test_a_write_that_format_1_filed_gets_the_key_of_its_thread():
    message = Message("user", channel=Channel("chat", "ops", thread_id="7"))
    today = Write.of("a", "1", 0.0, message, None)
    old = to_json(attrs.evolve(today, channel_key='["chat","ops"]'))
    old = old.replace(b'"channelKey":', b'"lane":')
    file = holding(b'{"crc":"%08x","write":%s}\n' % (zlib.crc32(old), old))
    assert [write for write, _ in file.read()] == [today]
