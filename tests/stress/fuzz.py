"""Fuzzes a reader, and the compiler behind it, with atheris. Anything but a `convolt.Error` in good time is a fault.

    python -m tests.stress.fuzz ncnn FOLDER -max_total_time=600

It writes its own seeds, goes on after a fault, and keeps the first input for each place that fails in FOLDER/faults.
"""

import json
import random
import re
import resource
import signal
import struct
import sys
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["convolt.formats", "convolt.graph"]):
    from convolt.formats import waifu2x
    from convolt.formats.ncnn import pair, param, reader, weights

import convolt
from convolt.backends.discovery import open_device
from convolt.formats.network import UndecidedError
from convolt.graph.build import placeholder
from convolt.graph.core import Graph
from convolt.runtime.source import Target
from tests.formats.ncnn import cases
from tests.formats.ncnn.harness import one_layer
from tests.support import waifu2x_layers

SECONDS, MEMORY = 3, 3 << 30
NUMBER = re.compile(rb"(?<=[=,: \[])-?\d[\d.e]*")
ODD = [0, 1, 2, 3, -1, -2, -233, -234, 255, 4096, 65536, 10**6, 2**31 - 1, -(2**31), 2**63, 10**40, 0.5, 1e39, "1e999"]


class AmpleWeights(weights.Weights):
    """More than the layers take, so that a change to their sizes gets past the first check."""

    def finish(self):
        pass


def read_ncnn(data):
    file = pair.File(Path("model.bin"), bytes(1 << 18) if len(data) % 8 else data * 999)
    return reader._Ncnn(param.parse(data), AmpleWeights(file), [])


def ncnn_seeds():
    for case in [*cases.EXACT, *cases.QUANTISING]:
        text = one_layer(case.layer, len(case.shapes), case.outputs)
        for number, shape in enumerate(case.shapes):
            keys = (0, 1, 11, 2) if len(shape) == 4 else (0, 1, 2)
            sizes = " ".join(f"{key}={size}" for key, size in zip(keys, shape[::-1], strict=False))
            text = text.replace(f"0 1 x{number}\n", f"0 1 x{number} {sizes}\n")
        yield text.encode()
    words = [7767517, 2, 2, 16, 0, 1, 0, 0, 4, -233, 6, 1, 1, 0, 1, 0, 1, 1, 1, 6, 3, -23310, 1, 0, -233]
    yield struct.pack(f"<{len(words)}i", *words)


def waifu2x_seeds():
    steps = {"dW": 2, "dH": 2, "padW": 1, "padH": 1}
    for channels in [(1, 1), (1, 1, 1), (1, 2, 1)]:
        for extra in [{}, steps, steps | {"class_name": "nn.SpatialFullConvolution"}]:
            yield json.dumps([layer | extra for layer in waifu2x_layers(channels)]).encode()


READERS = {
    "ncnn": (read_ncnn, ncnn_seeds),
    "waifu2x": (lambda data: waifu2x.read(Path("model.json"), data), waifu2x_seeds),
}


def mutate(data, most, seed):
    """Half of the changes put an odd number in the place of another, which changing bytes seldom does."""
    chance = random.Random(seed)
    if chance.random() < 0.5 or not (numbers := list(NUMBER.finditer(data))):
        return atheris.Mutate(data, most)
    start, stop = chance.choice(numbers).span()
    return (data[:start] + str(chance.choice(ODD)).encode() + data[stop:])[:most]


def compile_network(network, target):
    inputs = network.inputs
    try:
        outputs = network.apply(inputs)
    except UndecidedError:
        shapes = {name: [n if isinstance(n, int) else 6 for n in x.shape] for name, x in inputs.items()}
        inputs = {name: placeholder(shapes[name], x.dtype) for name, x in inputs.items()}
        outputs = network.apply(inputs)
    target.compile(Graph(inputs, outputs), "fp32")


def give_up(*_):
    raise TimeoutError


def main(name, folder, *options):
    (read, seeds), target = READERS[name], Target(open_device("cpu", 1))
    corpus, faults = Path(folder, "corpus"), Path(folder, "faults")
    for each in (corpus, faults):
        each.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / str(number)).write_bytes(seed)

    def attempt(data):
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            compile_network(read(data), target)
        except convolt.Error:
            pass
        except Exception as error:
            place = [each for each in traceback.extract_tb(error.__traceback__) if "convolt" in each.filename][-1]
            if not (path := faults / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}").exists():
                path.write_bytes(data)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    signal.signal(signal.SIGPROF, give_up)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    atheris.Setup([name, str(corpus), f"-artifact_prefix={faults}/", *options], attempt, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
