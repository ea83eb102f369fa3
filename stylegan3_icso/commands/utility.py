"""`utility`: measure whether synthetic images improve a detector on real images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stylegan3_icso.benchmark.arms import build_arms
from stylegan3_icso.benchmark.experiment import DetectorExperiment, select_benchmark_classes, select_evaluation_split
from stylegan3_icso.benchmark.real_frames import RealFrames
from stylegan3_icso.benchmark.report import FORMAT_VERSION, summarize_experiment
from stylegan3_icso.benchmark.synthetic_data import OPTIMIZERS, SyntheticDataset, read_existing_dataset
from stylegan3_icso.checkpoints.checkpoint import Checkpoint
from stylegan3_icso.checkpoints.loading import read_checkpoint
from stylegan3_icso.commands.dataset_job import create_dataset_config, open_dataset_run
from stylegan3_icso.commands.detector_inputs import create_detector_config, open_annotated_dataset
from stylegan3_icso.commands.load_network import load_network
from stylegan3_icso.data.detections import ClassMap
from stylegan3_icso.data.source_dataset import Split
from stylegan3_icso.detection.annotated_dataset import AnnotatedDataset
from stylegan3_icso.detection.batch import DetectionBatch
from stylegan3_icso.detection.stored_labeler import StoredLabeler
from stylegan3_icso.detection.trainer import DetectorConfig
from stylegan3_icso.migrations.utility_report import migrate_utility_report
from stylegan3_icso.options.generate import GenerateOptions
from stylegan3_icso.options.labels import UtilityOptions
from stylegan3_icso.reports.page import format_table
from stylegan3_icso.reports.utility_page import format_utility_verdicts, make_utility_table, render_utility_page
from stylegan3_icso.runs.run_directory import RunDirectory, get_package_versions
from stylegan3_icso.utils.atomic_io import read_json, write_bytes, write_json
from stylegan3_icso.utils.errors import UserError

_GENERATE_OPTION_NAMES = ("n", "budget", "seed", "device", "precision", "guide_weights")


@dataclass(frozen=True, kw_only=True)
class _Inputs:
    network_source: str
    checkpoint: Checkpoint
    labeler: StoredLabeler
    dataset: AnnotatedDataset
    source_directory: Path | None  # the raw dataset behind a prepared `dataset`
    split: Split
    classes: ClassMap
    existing_datasets: dict[str, DetectionBatch]
    detector_config: DetectorConfig


def run_utility(options: UtilityOptions) -> dict[str, Any]:
    """Run or resume the experiment, and return the content of utility.json."""
    run = RunDirectory(options.out, "utility", options)
    inputs = _load_inputs(options, run)
    dataset = inputs.dataset
    run.check_inputs(
        network_sha256=inputs.checkpoint.metadata.sha256,
        labeler_sha256=inputs.labeler.checkpoint_metadata.sha256,
        data_digest=[dataset.compute_digest("train"), dataset.compute_digest(inputs.split)],
        labels_digest=[dataset.compute_labels_digest("train"), dataset.compute_labels_digest(inputs.split)],
        images_digest=[batch.compute_digest() for batch in inputs.existing_datasets.values()],
        source=inputs.source_directory is not None,
        steps=inputs.detector_config.step_count,
    )
    with run.open_for_writing():
        if not run.complete:
            report = _run_experiment(options, inputs, run)
            write_json(options.out / "utility.json", report)
            write_bytes(options.out / "report.html", render_utility_page(report))
            run.finish()
        return migrate_utility_report(read_json(options.out / "utility.json"))


def format_summary(report: dict[str, Any]) -> str:
    """Return the table of scores and each arm's verdict."""
    return "\n".join([format_table(make_utility_table(report)), *format_utility_verdicts(report)])


def _load_inputs(options: UtilityOptions, run: RunDirectory) -> _Inputs:
    network_source = run.resolve_network_source(options.network)
    checkpoint = read_checkpoint(network_source)
    labeler = StoredLabeler(checkpoint.metadata)
    dataset = open_annotated_dataset(options, checkpoint)
    split = select_evaluation_split(dataset, labeler)
    classes = select_benchmark_classes(dataset, labeler)
    return _Inputs(
        network_source=network_source,
        checkpoint=checkpoint,
        labeler=labeler,
        dataset=dataset,
        source_directory=dataset.find_source_directory(options.source),
        split=split,
        classes=classes,
        existing_datasets={
            _name_dataset(path): read_existing_dataset(path, dataset, split, classes) for path in options.images
        },
        detector_config=create_detector_config(options, checkpoint, options.steps or run.get_stored_input("steps")),
    )


def _name_dataset(path: Path) -> str:
    """Return the name of an --images arm, which must differ from those of the optimizers."""
    return f"./{path}" if str(path) in OPTIMIZERS else str(path)


def _run_experiment(options: UtilityOptions, inputs: _Inputs, run: RunDirectory) -> dict[str, Any]:
    dataset = inputs.dataset
    classes = inputs.classes
    train, evaluation = dataset.open_frames(("train", inputs.split), inputs.source_directory)
    frames = RealFrames(train, evaluation, classes)
    ground_truth = frames.read_evaluation_boxes()
    if not any(ground_truth):
        raise UserError(f"{dataset.path}: has no {inputs.split} box of {', '.join(classes.values())} to measure on")
    network = load_network(inputs.network_source, options.device, options.precision)
    run.update(versions=get_package_versions())
    synthetic = {name: _open_synthetic_dataset(options, inputs, name).generate(network, classes) for name in OPTIMIZERS}
    real = frames.read_training_tiles()
    seeds = range(options.seed, options.seed + options.seeds)
    experiment = DetectorExperiment(
        config=inputs.detector_config, frames=frames, seeds=seeds, trial_directory=run.scratch_directory
    )
    result = experiment.run_trials(build_arms(real, synthetic | inputs.existing_datasets, options.mix))
    metadata = inputs.checkpoint.metadata
    return {
        "format_version": FORMAT_VERSION,
        "network": metadata.source,
        "network_photos_known": metadata.training_crops is not None,
        "evaluation_split": inputs.split,
        "whole_frames": inputs.source_directory is not None or not dataset.is_prepared,
        "tile_size": frames.tile_size,
        "samples": {"real": len(real), "held_out": len(ground_truth), "synthetic": options.n},
        "steps": inputs.detector_config.step_count,
        "seeds": options.seeds,
        "labeler_map50": inputs.labeler.header.map50,
        "omitted_classes": [name for name in dataset.classes.values() if name not in classes.values()],
        **summarize_experiment(result),
    }


def _open_synthetic_dataset(options: UtilityOptions, inputs: _Inputs, optimizer: str) -> SyntheticDataset:
    generate_options = GenerateOptions(
        network=inputs.network_source,
        real=inputs.dataset.path,
        out=options.out / optimizer,
        optimizer=optimizer,
        labels="coco",
        include_real=False,
        **{name: getattr(options, name) for name in _GENERATE_OPTION_NAMES},
    )
    return SyntheticDataset(create_dataset_config(generate_options), open_dataset_run(generate_options))
