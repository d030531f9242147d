"""Writes a model as one ONNX graph, from its input to a calibrated probability and a call."""

import json
import logging
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.util import find_spec
from io import StringIO
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from oncofed.base.errors import OncofedError, missing_extra
from oncofed.base.files import partial_beside, replacing
from oncofed.base.outputs import prepare_file
from oncofed.inference.loaded import LoadedModel
from oncofed.modalities import modality_of
from oncofed.models.covariates import Covariates

TOLERANCE = 1e-4
_MOST_BYTES = 1536 * 2**20  # of weights inside the graph's file, which protobuf limits to 2 GiB


class _EndToEnd(nn.Module):
    """The classifier followed by its calibration and threshold, as the graph holds them."""

    def __init__(self, loaded: LoadedModel) -> None:
        super().__init__()
        self.classifier, self.decision = loaded.classifier, loaded.decision
        self.target, self.check = loaded.target, loaded.metadata.input_check

    def forward(self, inputs: Tensor, covariates: Tensor | None = None) -> tuple[Tensor, ...]:
        model, modality = self.classifier, modality_of(self.classifier)
        features, *further = modality.graph(inputs.float())
        logits = model.head(model.inputs(features, covariates))
        probability, call = self.target.decide_in_graph(logits, self.decision)
        if (problems := modality.problems(inputs, features, self.check)) is None:
            return probability, call, *further
        is_withheld = problems > 0
        by_row = is_withheld[:, None] if probability.ndim > 1 else is_withheld
        answers = probability.masked_fill(by_row, torch.nan), (-problems).where(is_withheld, call)
        return *answers, *further, probability


def external_data_of(loaded: LoadedModel, path: Path) -> Path | None:
    """Returns the file beside the graph for its weights, if they are too large for one file."""
    size = sum(tensor.nbytes for tensor in loaded.classifier.state_dict().values())
    return path.with_name(f"{path.name}.data") if size > _MOST_BYTES else None


def check_destination(path: Path) -> None:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise missing_extra("--onnx", "onnx")
    if os.path.exists(path) and (path.is_dir() or path.suffix.lower() != ".onnx"):  # noqa: PTH110
        raise OncofedError(f"--onnx {path} would replace something of yours. Name a .onnx file.")
    prepare_file(path, "--onnx")


def export_onnx(loaded: LoadedModel, path: Path) -> float:
    """Writes the graph, and returns how far ONNX Runtime's probabilities are from PyTorch's."""
    check_destination(path)
    if data := external_data_of(loaded, path):
        prepare_file(data, "--onnx")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    whole = _EndToEnd(loaded).eval()
    model, modality = loaded.classifier, modality_of(loaded.classifier)
    name, axis, values = modality.trial_input()
    trial, varying = {name: values}, list[dict[int, str] | None]([{0: axis}])
    if loaded.metadata.covariates:
        rows = _trial_covariates(model.covariates, len(values))
        trial["covariates"] = rows[:1] if modality.takes_one_example else rows
        varying.append(None if modality.takes_one_example else varying[0])
    # A trial's noise gets no call, so it is compared by a further output, which is then dropped.
    unchecked = [] if loaded.metadata.bags else ["unchecked"]
    outputs = ["probability", "predicted", *modality.further_outputs, *unchecked]
    compared = -1 if unchecked else 0
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                whole,
                tuple(torch.from_numpy(values[:2]) for values in trial.values()),
                input_names=list(trial),
                output_names=outputs,
                dynamic_shapes=tuple(varying),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise OncofedError(
            f"PyTorch cannot write {loaded.metadata.architecture.model} as ONNX. "
            "Train another --model."
        ) from error
    assert program is not None
    for key, value in loaded.metadata.without_paths().model_dump().items():
        program.model.metadata_props[key] = json.dumps(value)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    with torch.no_grad():
        expected = whole(*map(torch.from_numpy, trial.values()))[compared].numpy()
    with _staged(path, data) as graph:
        program.save(graph, external_data=bool(data))
        session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
        gap = float(abs(session.run([outputs[compared]], trial)[0] - expected).max())
        del session  # Windows cannot move a file that is open
        if not gap <= TOLERANCE:
            raise OncofedError(
                f"ONNX Runtime differs from PyTorch by {gap:.2g}, more than {TOLERANCE}, so "
                "nothing was written. Upgrade onnxruntime and onnxscript."
            )
        if unchecked:
            program.model.graph.outputs.pop()
            program.save(graph, external_data=bool(data))
    return gap


@contextmanager
def _staged(path: Path, data: Path | None) -> Iterator[Path]:
    """Yields where to write the graph: in a temporary folder, since it refers to `data` by name."""
    folder = partial_beside(path)
    try:
        with replacing(path) as partial:
            folder.mkdir()
            yield folder / path.name
            if data:
                path.unlink(missing_ok=True)  # an earlier graph must never read these weights
                with replacing(data) as weights:
                    (folder / data.name).replace(weights)
            (folder / path.name).replace(partial)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _trial_covariates(covariates: Covariates, images: int) -> np.ndarray:
    """Makes numbers about their means, each category in turn, and a row of blanks."""
    steps = np.arange(images)
    values = np.column_stack(
        [
            steps % len(column.categories)
            if column.categories
            else mean + deviation * np.sin(steps)
            for column, mean, deviation in zip(
                covariates.columns,
                covariates.mean.tolist(),
                covariates.deviation.tolist(),
                strict=True,
            )
        ]
    ).astype(np.float32)
    values[-1] = np.nan
    return values


def describe_graph(loaded: LoadedModel) -> Iterator[str]:
    """Describes the graph's inputs and outputs, line by line."""
    metadata, modality = loaded.metadata, modality_of(loaded.classifier)
    yield f"It takes {modality.input_in_words}."
    if metadata.covariates:
        yield "And covariates as float32 (images, columns), with NaN for a blank:"
    for covariate in metadata.covariates:
        codes = ", ".join(f"{place} for {name}" for place, name in enumerate(covariate.categories))
        yield f"  {covariate.column}: {codes or 'its number'}"
    for name, meaning in modality.further_outputs.items():
        yield f"A further output, {name}, is {meaning}."
    if not metadata.bags:
        yield (
            "Where it makes no call, probability is NaN, and predicted is -1 for a blank image, -2 "
            "for a blurred one, and -3 for one unlike the training images."
        )
    yield from loaded.target.graph_notes
