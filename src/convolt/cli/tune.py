"""`convolt tune`."""

from convolt.cli.options import Device, ModelPath, Outputs, Precision, Samples, Shapes
from convolt.cli.text import print_table


def tune(
    path: ModelPath,
    arguments: Samples = None,
    shapes: Shapes = None,
    outputs: Outputs = None,
    device: Device = "auto",
    precision: Precision = None,
) -> None:
    """Measure other tiles for a model's layers on a GPU, and keep the fastest."""
    from rich.console import Console
    from rich.progress import track

    from convolt.cli import inputs
    from convolt.runtime.model_file import ModelFile
    from convolt.runtime.tuner import Tuner

    model = inputs.load_model(ModelFile(path), device, precision, shapes, outputs, None)
    arrays = dict(zip((info.name for info in model.inputs), inputs.sample_inputs(model, arguments), strict=True))
    engine = model.engine(*arrays.values())
    tuner = Tuner(engine, [arrays[port.name].shape for port in engine.program.inputs])
    if not tuner:
        print(f"On {model.device}, no layer of this model has other tiles to try.")
        return
    console = Console(stderr=True)
    found = list(track(tuner, "Tuning", console=console, transient=True, disable=not console.is_terminal))
    times = [(each.layers * each.seconds_before * 1e3, each.layers * each.seconds_after * 1e3) for each in found]
    rows = [
        [each.label, each.layers, each.candidates, each.wrong, f"{before:.4f}", f"{after:.4f}"]
        for each, (before, after) in zip(found, times, strict=True)
    ]
    totals = ["all", "", "", "", *(f"{sum(column):.4f}" for column in zip(*times, strict=True))]
    print_table(["kernel", ">layers", ">tried", ">wrong", ">ms before", ">ms after"], [*rows, totals])
