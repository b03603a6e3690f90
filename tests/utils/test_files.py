import os
import stat

from alenv.utils.files import write_atomically


def test_directory_is_synced_after_rename(tmp_path, monkeypatch):
    path, syncs = tmp_path / "labels.csv", []

    def record_sync(descriptor):
        syncs.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), path.exists()))

    monkeypatch.setattr(os, "fsync", record_sync)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("node,label\n")
    assert syncs == [(False, False), (True, True)]
