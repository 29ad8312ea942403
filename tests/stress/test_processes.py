"""Threads, forks, exits and Ctrl-C."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
from onnx.helper import make_node

import convolt
from convolt import ops
from tests.conftest import device_of_kind
from tests.support import onnx_model, write_waifu2x


def test_several_models_on_one_device_give_the_serial_results_and_keep_them(device, tmp_path):
    name, random = device.info.id, np.random.default_rng(0)
    paths = [write_waifu2x(tmp_path / f"{seed}.json", seed=seed) for seed in range(3)]
    calls = [*(convolt.load(each, name) for each in paths), lambda x: ops.scale(x, np.float32([1, 2, 3]), device=name)]
    jobs = [(calls[n % 4], random.random((1, 3, 12 + n % 5, 30 - n % 7), "f4"), n % 3 == 0) for n in range(96)]

    def work(call, x, is_on_device):
        return call(convolt.to_device(x, name) if is_on_device else x)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(work, *zip(*jobs, strict=True)))
    serial = [call(x).copy() for call, x, _ in jobs]
    assert all(map(np.array_equal, together, serial))


def test_after_a_fork_a_model_works_or_raises_at_once_and_the_parent_goes_on(run, device):
    script = """
    model = convolt.load(path, device)
    y, there = model(x), convolt.to_device(x, device)
    if not os.fork():
        signal.alarm(30)
        for call in (lambda: model(x), lambda: model(there).numpy(), lambda: convolt.load(path, device)(x)):
            try:
                print(np.array_equal(call(), y))
            except convolt.DeviceError as error:
                print("spawn" in str(error) and "refused")
        print(np.allclose(convolt.load(path, "cpu")(x), y, atol=1e-5))
        model.close()
        del there
        gc.collect()
        sys.exit()
    print(os.wait()[1], np.array_equal(model(there), y))
    """
    verdict = "True" if device.info.kind == "cpu" else "refused"
    assert run(script, device.info.id) == [verdict] * 3 + ["True", "0 True"]


def test_a_child_frees_nothing_of_opencl(run):
    script = """
    import weakref
    there = convolt.to_device(x, device)
    there.recycling, memory = None, weakref.ref(there.memory)
    if os.fork():
        os.wait()
    del there
    gc.collect()
    print(memory() is None, flush=True)
    """
    assert run(script, device_of_kind("opencl").info.id) == ["False", "True"]


def test_a_fork_while_other_threads_load_and_call_does_not_hang(run, empty_cache):
    script = """
    model, is_over = convolt.load(path, "cpu"), threading.Event()
    def keep(call):
        while not is_over.is_set():
            call()
    upscaler, matmul, picture = convolt.Upscaler(path, device="cpu"), convolt.ops.matmul, np.zeros((40, 40, 3), "u1")
    upscaler(picture)
    calls = [lambda: model(x), lambda: matmul(x, x, device="cpu"), lambda: upscaler(picture)]
    threads = [threading.Thread(target=keep, args=(call,)) for call in calls]
    for thread in threads:
        thread.start()
    for _ in range(8):
        time.sleep(0.03)
        if not os.fork():
            signal.alarm(30)
            os._exit(not all(np.isfinite(call()).all() for call in calls))
        print(os.wait()[1])
    is_over.set()
    """
    assert run(script) == ["0"] * 8


def test_exit_is_clean_with_live_models_and_work_in_flight(run, device):
    script = """
    model = convolt.load(path, device)
    cycle = [model, convolt.load(path, device)]
    cycle.append(cycle)
    there = convolt.to_device(np.ones((1, 3, 300, 300), "f4"), device)
    results = [model(there) for _ in range(20)]
    print(len(results))
    """
    assert run(script, device.info.id) == ["20"]


def test_ctrl_c_stops_a_call_of_minutes_and_the_model_lives_on(start, tmp_path):
    nodes = [make_node("MatMul", [f"y{n}" if n else "x", "x"], [f"y{n + 1}"]) for n in range(100)]
    onnx.save(onnx_model(nodes, {"x": ["n", "n"]}, outputs=["y100"]), tmp_path / "powers.onnx")
    script = """
    def announce():
        while not any(each.name.startswith("convolt-lead") for each in threading.enumerate()):
            time.sleep(0.01)
        print("running", flush=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    model = convolt.load(path, "cpu", threads=1)
    threading.Thread(target=announce, daemon=True).start()
    try:
        model(np.eye(6000, dtype="f4"))
    except KeyboardInterrupt:
        print(np.array_equal(model(np.eye(9, dtype="f4")), np.eye(9)))
    """
    process = start(script, model=tmp_path / "powers.onnx")
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=40) == ("True\n", "")
