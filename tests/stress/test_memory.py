import pytest


@pytest.mark.parametrize("load", ["calls", "loading_and_dropping", "different_sizes"])
def test_memory_stays_flat(run, device, load, request):
    """In a process of its own, whose size does not depend on the tests before it."""
    script = f"""
    from convolt.backends.discovery import open_device
    from tests.stress import memory
    memory.{load}(path, open_device(device), {request.config.getoption("--soak")})
    """
    (report,) = run(script, device.info.id)
    print(report)
