"""Finds the files that `model` and `noise` stand for."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from pathlib import Path

from convolt.errors import InputError, ModelError
from convolt.runtime import hub
from convolt.runtime.model_file import ModelFile
from convolt.upscaling import builtin, official

_SCALER = "scale2.0x_model"
_SUFFIXES = (".param", ".onnx", ".json")  # in a folder that has several


class Models(ABC):
    """The networks that an upscaler may run, by name."""

    only: str | None = None  # if there is no choice
    path: Path | None = None  # of the user's file or folder, from any working directory

    @abstractmethod
    def locate(self, name: str) -> str | Path:
        """The file of one, which is fetched if it must be."""

    @abstractmethod
    def first(self, enlarges: bool) -> list[str]:
        """Those that run once, in this order."""

    @abstractmethod
    def further(self) -> str:
        """The one that runs again and again while the picture is still too small."""

    def open(self, name: str) -> ModelFile:
        return ModelFile(self.locate(name))

    def for_jpeg(self, quality: int) -> "Models":
        """Those for a picture that has been through JPEG. A name stands for the same network in both."""
        return self


def find_models(model: str | os.PathLike[str] | Models | None, noise: int | None) -> Models:
    if isinstance(model, Models):
        return model
    if noise not in (None, 0, 1, 2, 3):
        raise InputError(f"the noise level must be 0, 1, 2 or 3, not {noise!r}")
    if model is None:
        return _Builtin(noise)
    if isinstance(model, str) and (family := official.FAMILIES.get(model)):
        return _Waifu2x(model, family.stems, lambda stem: official.obtain(family, stem), noise)
    name, path = os.fspath(model), Path(model)
    if os.path.isdir(path):  # noqa: PTH112, since Path.is_dir raises for a name that is too long
        files = {file.stem: file for suffix in reversed(_SUFFIXES) for file in path.glob(f"*_model{suffix}")}
        models = _Waifu2x(name, files, files.__getitem__, noise)
        models.path = path.absolute()
        return models
    if name == path.stem and not os.path.lexists(path):
        raise ModelError(f"{name}: there is no such file, and the named models are {', '.join(official.FAMILIES)}")
    if noise is not None:
        raise InputError(f"{name}: a noise level picks a file in a folder of waifu2x models, but this is not a folder")
    return _Single(name)


class _Builtin(Models):
    def __init__(self, noise: int | None) -> None:
        self._noise = noise

    def locate(self, name: str) -> Path:
        return builtin.PATH

    def first(self, enlarges: bool) -> list[str]:
        return [_SCALER] * enlarges if self._noise is None else [str(int(self._noise))]

    def further(self) -> str:
        return _SCALER

    def open(self, name: str) -> ModelFile:
        return builtin.BuiltinModel(None if name == _SCALER else int(name))

    def for_jpeg(self, quality: int) -> Models:
        return _Builtin(builtin.noise_level(quality)) if self._noise is None else self


class _Single(Models):
    def __init__(self, path: str) -> None:
        self._path = self.only = path
        self.path = None if path.startswith(hub.PREFIX) else Path(path).absolute()

    def locate(self, name: str) -> str:
        return name

    def first(self, enlarges: bool) -> list[str]:
        return [self._path]

    def further(self) -> str:
        return self._path


class _Waifu2x(Models):
    """A set under waifu2x's names. One file may denoise and enlarge together, or each may have its own."""

    def __init__(self, name: str, stems: Collection[str], locate: Callable[[str], Path], noise: int | None) -> None:
        self._name, self._stems, self._locate = name, stems, locate
        self._choices: dict[bool, list[list[str]]]  # the best first, by whether the picture is to grow
        if noise is None:
            self._choices = {True: [[_SCALER]], False: [[]]}
        else:
            denoiser, joint = f"noise{int(noise)}_model", f"noise{int(noise)}_{_SCALER}"
            self._choices = {True: [[joint], [denoiser, _SCALER]], False: [[denoiser], [joint]]}
        self._pick(self._choices[noise is None])

    def locate(self, name: str) -> Path:
        return self._locate(name)

    def first(self, enlarges: bool) -> list[str]:
        return self._pick(self._choices[enlarges])

    def further(self) -> str:
        return self._pick([[_SCALER], self._choices[True][0]])[0]

    def _pick(self, choices: list[list[str]]) -> list[str]:
        for stems in choices:
            if all(stem in self._stems for stem in stems):
                return stems
        wanted = ", nor ".join(" with ".join(stems) for stems in choices)
        has = ", ".join(sorted(self._stems)) or "no waifu2x models; name the model's own file"
        raise ModelError(f"{self._name}: the folder has no {wanted} (it has {has})")
