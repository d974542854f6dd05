"""Archives with odd names, links or order. Limits on size are tested in ../test_limits.py."""

import tarfile

import pytest

from fedpipe.sources.archives.members import members
from tests.limits import capped
from tests.sources.files import picture, pixels, read, refused, save_all, tarred, zipped


@pytest.mark.parametrize(("name", "pack"), [("a.zip", zipped), ("a.tar.gz", tarred)])
def test_member_names_are_only_names(tmp_path, monkeypatch, name, pack):
    names = "../../up/1.png", f"{tmp_path}/root/1.png", "$(touch made); `touch made`/1.png"
    work = save_all(tmp_path / "a/b", {name: pack(dict.fromkeys(names, picture(pixels(2, 2))))})
    monkeypatch.chdir(work)
    rows, _ = capped(lambda: read(work / name, "images", folders="class"))
    assert {row[1] for row in rows} == {"up", tmp_path.parts[1], "$(touch made); `touch made`"}
    assert sorted(tmp_path.rglob("*")) == [work.parent, work, work / name]


def test_a_link_in_a_tar_does_not_reach_outside(tmp_path):
    save_all(tmp_path, {"private.csv": "4,1,date,query,ann,private"})
    link = tarfile.TarInfo("a.csv")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "private.csv")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(link)
    refused(tmp_path / "a.tar", "sent140", "a link to a file that the archive does not hold")


def test_a_zip_with_a_damaged_name(tmp_path):
    archive = zipped({"é/train.txt": "a"}).replace("é".encode(), b"\xff\xff")
    refused(save_all(tmp_path, {"a.zip": archive}), "snli", "a.zip is cut short, damaged")


def test_a_packed_tar_is_read_backwards_too(tmp_path):
    files = {f"{number:02}": bytes([number]) * 9000 for number in reversed(range(12))}
    found = {}
    for member in members([save_all(tmp_path, {"a.tgz": tarred(files)})]):
        with member.open() as stream:
            found[member.name] = stream.read()
    assert found == files
