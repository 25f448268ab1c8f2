"""Check an installed package: the demo runs with no network, and napari finds every contribution."""

import socket
import sys
from pathlib import Path


def reject_network_access(event: str, arguments: tuple) -> None:
    """Exit if the audit ``event`` is a name lookup or a connection other than a Unix socket."""
    if event == "socket.getaddrinfo" or (
        event == "socket.connect" and arguments[0].family != socket.AF_UNIX
    ):
        raise SystemExit(f"The package accessed the network: {event} {arguments}")


def main() -> None:
    """Run the demo and load every contribution of the installed package."""
    sys.addaudithook(reject_network_access)
    import npe2

    import napari_unrolled_cs as ucs
    from napari_unrolled_cs.cli.main import main as run_command
    from napari_unrolled_cs.weights import registry

    assert Path(ucs.__file__).is_relative_to(sys.prefix), ucs.__file__
    assert run_command(["demo", "-o", "demo.png"]) == 0
    assert Path("demo.png").read_bytes().startswith(b"\x89PNG")
    for name in registry.list_weights_names():
        assert registry.get_download_url(name) or registry.locate_weights(name).path.is_relative_to(
            sys.prefix
        ), name
    manager = npe2.PluginManager.instance()
    manager.discover()
    manifest = manager.get_manifest("napari-unrolled-cs")
    assert manifest._source_file.is_relative_to(sys.prefix), manifest._source_file
    assert "Framework :: napari" in manifest.package_metadata.classifier
    for contribution in manifest.contributions.commands:
        assert callable(manager.commands.get(contribution.id)), contribution.id
    print(f"{len(manifest.contributions.commands)} contributions load from {sys.prefix}")


if __name__ == "__main__":
    main()
