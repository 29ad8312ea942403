"""Models on the Hugging Face Hub, at `hf://owner/repo[@revision]/file`. They are kept in the Hub client's own cache."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from convolt.errors import ModelError

PREFIX = "hf://"


class HubFile:
    """Its side files come from the same commit, even if the branch has moved since."""

    def __init__(self, address: str) -> None:
        if not importlib.util.find_spec("huggingface_hub"):
            raise ModelError("a model on the Hub needs huggingface_hub: pip install 'convolt[hub]'")
        from huggingface_hub import parse_hf_uri

        try:
            uri = parse_hf_uri(address)
        except ValueError:
            uri = None
        if not uri or not uri.is_repo or not uri.path_in_repo:
            raise ModelError(
                f"a file on the Hub is written {PREFIX}owner/repo/file or {PREFIX}owner/repo@revision/file"
            )
        self._uri, self._place = uri, PurePosixPath(uri.path_in_repo)
        self.path = self._download(self._place, uri.revision)
        self._commit = self.path.parents[len(self._place.parts) - 1].name  # the cache has a folder for each

    @property
    def pinned_address(self) -> str:
        """With the commit in the place of a branch."""
        return f"{PREFIX}{self._uri.type}s/{self._uri.id}@{self._commit}/{self._place}"

    def beside(self, name: str) -> Path:
        return self._download(self._place.parent / name, self._commit)

    def fetch_side_files(self, data: bytes) -> None:
        """Those that a reader will look for beside the file, whose contents are `data`."""
        for names in _side_files(self._place, data):
            self._first_of(*names)

    def _first_of(self, name: str, *others: str) -> Path:
        try:
            return self.beside(name)
        except ModelError:
            if not others:
                raise
            return self._first_of(*others)

    def _download(self, place: PurePosixPath, revision: str | None) -> Path:
        from huggingface_hub import errors, hf_hub_download

        uri = self._uri
        causes = {
            errors.GatedRepoError: f"{uri.id} is gated: ask for access on its page, and log in with `hf auth login`",
            errors.RepositoryNotFoundError: f"there is no repository {uri.id}, or it is private (`hf auth login`)",
            errors.RevisionNotFoundError: f'{uri.id} has no revision "{revision}"',
            errors.RemoteEntryNotFoundError: f"{uri.id} has no file {place}",
        }
        try:
            return Path(hf_hub_download(uri.id, str(place), repo_type=uri.type, revision=revision))
        except Exception as error:  # those of the client's HTTP library come through as they are
            reason = " ".join(str(error.__cause__ or error).split())
            known = (cause for kind, cause in causes.items() if isinstance(error, kind))
            raise ModelError(next(known, f"{place} is not in the cache, and cannot be fetched ({reason})")) from error


def _side_files(path: PurePosixPath, data: bytes) -> list[list[str]]:
    """For each file that a model needs beside it, the names that it may have."""
    match [suffix.lower() for suffix in path.suffixes]:
        case [*_, ".param"]:
            return [[f"{path.stem}.bin"]]
        case [*_, ".param", ".bin"]:
            return [[f"{PurePosixPath(path.stem).stem}.bin"]]
        case [*_, ".bin"]:
            return [[f"{path.stem}.param", f"{path.stem}.param.bin"]]
        case [*_, ".onnx"] if b"location" in data:
            return [[name] for name in _external_data(data)]
    return []


def _external_data(data: bytes) -> set[str]:
    """If the ONNX model is malformed, or refers outside its folder, its reader will say so."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        places = set(map(Path, _locations(onnx.load_model_from_string(data))))
    except DecodeError:
        return set()
    return {place.as_posix() for place in places if place.name and not place.anchor and ".." not in place.parts}


def _locations(message: Any) -> Iterator[str]:
    """Of the external data anywhere in an ONNX message."""
    if message.DESCRIPTOR.name == "TensorProto":
        if message.data_location == message.EXTERNAL:
            yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(inner)
