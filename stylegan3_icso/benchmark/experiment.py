"""Train one detector for each arm and seed, for equal steps, and score it on whole real frames."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from stylegan3_icso.benchmark.arms import REAL_ARM, Arm
from stylegan3_icso.benchmark.real_frames import RealFrames
from stylegan3_icso.data.detections import ClassMap
from stylegan3_icso.data.source_dataset import Split
from stylegan3_icso.detection.annotated_dataset import AnnotatedDataset
from stylegan3_icso.detection.class_selection import is_labelable
from stylegan3_icso.detection.mean_average_precision import DetectionScores
from stylegan3_icso.detection.stored_labeler import StoredLabeler
from stylegan3_icso.detection.trainer import DetectorConfig, train_detector
from stylegan3_icso.runs.progress import DurationEstimator, create_progress_bar
from stylegan3_icso.utils.atomic_io import read_json, write_json
from stylegan3_icso.utils.errors import UserError


def select_evaluation_split(dataset: AnnotatedDataset, labeler: StoredLabeler) -> Split:
    """Return "test" if that split has boxes, otherwise "holdout". Raise `UserError` if any model was trained on it."""
    split: Split = "test" if dataset.has_boxes("test") else "holdout"
    dataset.require_boxes(split)
    if unknown_names := set(labeler.classes.values()) - set(dataset.classes.values()):
        raise UserError(f"{dataset.path}: has no class {min(unknown_names)!r}, which {labeler.source} labels")
    dataset.check_leakage(split, dataset.compute_hashes("train"), "its training images")
    dataset.check_leakage(split, labeler.get_training_hashes(), f"the training images of {labeler.source}")
    return split


def select_benchmark_classes(dataset: AnnotatedDataset, labeler: StoredLabeler) -> ClassMap:
    """Return the classes that an exported dataset could have. Any other would be unlabeled in the synthetic images."""
    classes = {class_id: name for class_id, name in dataset.classes.items() if is_labelable(name, labeler.calibration)}
    if not classes:
        raise UserError(f"{labeler.source}: its labeler cannot label any class; run train-labeler with more --steps")
    return classes


@dataclass(frozen=True)
class ExperimentResult:
    scores: dict[str, list[DetectionScores]]  # of each seed, by arm name
    half_length_scores: list[DetectionScores]  # of the real arm at half the steps, which tests convergence


@dataclass(frozen=True, kw_only=True)
class DetectorExperiment:
    """Each finished trial is saved in `trial_directory`, and is not repeated after a restart."""

    config: DetectorConfig
    frames: RealFrames
    seeds: Sequence[int]
    trial_directory: Path

    def run_trials(self, arms: Mapping[str, Arm]) -> ExperimentResult:
        """Run the trials that have no saved result."""
        half_config = replace(self.config, step_count=max(self.config.step_count // 2, 1))
        step_count = (len(arms) * self.config.step_count + half_config.step_count) * len(self.seeds)
        with create_progress_bar("utility", step_count, "steps") as bar:
            estimator = DurationEstimator("steps")

            def count_steps(count: int) -> None:
                bar.update(count)
                estimator.log_once(1, step_count - bar.n)

            def run_arm(name: str, config: DetectorConfig) -> list[DetectionScores]:
                return [self._run_trial(name, arms[name], config, seed, count_steps, bar.update) for seed in self.seeds]

            scores = {name: run_arm(name, self.config) for name in arms}
            return ExperimentResult(scores, run_arm(REAL_ARM, half_config))

    def _run_trial(
        self,
        arm_name: str,
        arm: Arm,
        config: DetectorConfig,
        seed: int,
        count_steps: Callable[[int], object],
        count_skipped_steps: Callable[[int], object],
    ) -> DetectionScores:
        key = ascii((arm_name, config.step_count, config.batch_size, seed))  # an arm's name can contain a path
        path = self.trial_directory / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
        if path.is_file():
            count_skipped_steps(config.step_count)
            return DetectionScores(**read_json(path))
        predictor = train_detector(config, self.frames.classes, arm(seed), seed, count_steps)
        scores = self.frames.score_predictor(predictor)
        write_json(path, asdict(scores))
        return scores
