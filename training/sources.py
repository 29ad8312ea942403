"""The Debian 12 packages whose pictures are trained on. README.md gives their licences."""

import subprocess
from pathlib import Path

#: Patterns within usr/share, by package.
PHOTOS = {
    "libjxl-testdata": ["libjxl-testdata/external/wesaturate/500px/*_srgb8.png"],
    "lomiri-wallpapers-16.04": ["backgrounds/[BDWafgls]*_by_*.jpg", "backgrounds/[Pp]ic*_by_*.jpg"],
    "lomiri-wallpapers-20.04": ["backgrounds/Kleiber*.jpg"],
    "lxqt-themes": ["lxqt/wallpapers/*flower*.png", "lxqt/wallpapers/butterfly.png"],
    "mate-backgrounds": ["backgrounds/mate/nature/*.jpg", "backgrounds/mate/abstract/Elephants_3840x2160.jpg"],
    "palapeli-data": ["palapeli/collection/*.jpg"],
    "plasma-workspace-wallpapers": ["wallpapers/*/contents/images/2560x1600.jpg"],
    "tuxpaint-data": ["tuxpaint/templates/*.jpg"],
}
CUT_OUTS = {
    "tuxpaint-stamps-default": [
        f"tuxpaint/stamps/{folder}/**/*.png"
        for folder in ("animals", "clothes", "food", "hobbies", "household", "people", "plants", "town", "vehicles")
    ]
}
PAINTINGS = {
    "renpy-thequestion": ["games/renpy/the_question/game/images/*normal.png", "games/renpy/*/game/images/bg*.jpg"],
    "wesnoth-1.16-data": ["games/wesnoth/1.16/data/core/images/portraits/**/*.png"],
}
DRAWINGS = {"openclipart-svg": ["openclipart/svg/**/*.svg"]}
FONTS = {
    "fonts-dejavu-core": ["fonts/truetype/dejavu/*.ttf"],
    "fonts-liberation2": ["fonts/truetype/liberation2/*.ttf"],
}
#: Folders of openclipart that are kept for evaluation.
KEPT_OUT = {"food", "transportation"}


def obtain(source: dict[str, list[str]], folder: Path) -> list[Path]:
    """Each package is unpacked into `folder`, and none is installed."""
    files: set[Path] = set()
    for package, patterns in source.items():
        if not (root := folder / package).exists():
            folder.mkdir(parents=True, exist_ok=True)
            subprocess.run(["apt-get", "download", package], cwd=folder, check=True)
            subprocess.run(["dpkg", "-x", next(folder.glob(f"{package}_*.deb")), root], check=True)
        files.update(file for pattern in patterns for file in root.glob(f"usr/share/{pattern}"))
    return sorted(file for file in files if not file.is_symlink())
