"""Give a release's metadata the address of its repository: ``link_release.py OWNER/NAME TAG``.

PyPI and the napari hub show the README away from the repository, so its links must be absolute.
"""

import re
import sys
from pathlib import Path


def main(repository: str, tag: str) -> None:
    """Rewrite the README's links and append the project URLs, for ``repository`` at ``tag``."""
    source = Path("src/napari_unrolled_cs/__init__.py").read_text("utf-8")
    if f'__version__ = "{tag.removeprefix("v")}"' not in source:
        sys.exit(f"The tag {tag} is not the package's version.")
    repository_url = f"https://github.com/{repository}"
    readme_path = Path("README.md")
    text = re.sub(
        r"(!?)(\[[^\]]*\])\((?!https?:|#)",
        lambda link: f"{link[1]}{link[2]}({repository_url}/{'raw' if link[1] else 'blob'}/{tag}/",
        readme_path.read_text("utf-8"),
    )
    readme_path.write_text(text, "utf-8")
    with Path("pyproject.toml").open("a", encoding="utf-8") as project_file:
        project_file.write(
            f'\n[project.urls]\nHomepage = "{repository_url}"\n"Source Code" = "{repository_url}"\n'
            f'Documentation = "{repository_url}/blob/{tag}/docs/index.md"\n'
            f'"Bug Tracker" = "{repository_url}/issues"\n'
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
