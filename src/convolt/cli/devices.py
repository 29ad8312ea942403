"""`convolt devices`."""

from convolt.cli.text import print_table


def devices() -> None:
    """List the devices that Convolt can run on."""
    from convolt.backends import discovery

    chosen = discovery.find_device("auto")
    rows = (
        (
            x.id + " (auto)" * (x == chosen),
            x.name,
            x.kind,
            f"{x.memory / 2**30:.1f} GiB",
            ", ".join(x.features),
            x.driver,
        )
        for x in discovery.devices()
    )
    print_table(["device", "name", "kind", ">memory", "features", "driver"], rows)
