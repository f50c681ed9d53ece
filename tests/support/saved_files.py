"""Writes the files that tests hand to the readers of users' files."""


def saved(folder, content):
    (folder / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / "file"
