import time

import pytest

from tests.models.conftest import anthropic, fleet, world  # noqa: F401


def wait_until_past(file_time_ns, now_ns):
    """The kernel's clock for files ticks at least every 10 ms."""
    time.sleep(max(0, 0.025 - (time.time_ns() - file_time_ns) / 1e9))
    return True


@pytest.fixture(params=["ext4", "nfs4"])
def disk(request, tmp_path_factory, monkeypatch):
    """Every file seems to be on this kind of file system, and to have been there for a while."""
    mounts = tmp_path_factory.mktemp("proc") / "mountinfo"
    mounts.write_text(f"22 1 0:21 / / rw,relatime shared:1 - {request.param} source rw\n")
    monkeypatch.setattr("tarry.remembering.local_disks._MOUNTS", mounts)
    monkeypatch.setattr("tarry.remembering.watching.is_past", wait_until_past)
    return request.param
