"""Label synthetic images with a detector, and score search candidates by whether they can be labeled."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from stylegan3_icso.data.detections import Detections
from stylegan3_icso.detection.box_ops import get_confidences, get_image_size
from stylegan3_icso.detection.consistency import filter_consistent_boxes, sample_transforms
from stylegan3_icso.detection.multi_view import MultiViewPredictor
from stylegan3_icso.detection.predictor import Predictor
from stylegan3_icso.detection.quotas import ANY_CLASS
from stylegan3_icso.features.extractor import FeatureExtractor
from stylegan3_icso.networks.network import Network, to_uint8
from stylegan3_icso.utils.device import copy_to_device

RECHECK_THRESHOLD_RATIO = 0.7  # the fraction of its threshold that a box must reach in the transformed image
SEARCH_MARGIN = 0.05  # the search targets this much confidence above the threshold

CandidateScorer = Callable[[int, Tensor], tuple[Tensor, Tensor]]


class Labeler:
    """Labels the classes named in `thresholds`, and ignores the other classes of `predictor`.

    A detection that reaches its class's threshold is an object. An object below `min_confidence` rejects its image.
    A `target_class_index` is an index into `names`, or `ANY_CLASS`.
    """

    def __init__(self, predictor: Predictor, thresholds: dict[str, float], min_confidence: float = 0.0) -> None:
        self.predictor = predictor
        # One view is enough to confirm a box, and takes under a third of the time.
        self._recheck_predictor = predictor.primary if isinstance(predictor, MultiViewPredictor) else predictor
        self.thresholds = thresholds
        self.min_confidence = min_confidence
        self.names = list(thresholds)
        predictor_names = list(predictor.classes.values())
        self._output_indices = [predictor_names.index(name) for name in self.names]
        self._threshold_by_id = {
            class_id: thresholds.get(name, math.inf) for class_id, name in predictor.classes.items()
        }
        self._target_confidences = [
            max(threshold, min_confidence) + SEARCH_MARGIN for threshold in self._threshold_by_id.values()
        ]

    def detect(self, images: Tensor) -> list[Detections]:
        """Return the boxes in uint8 `images` [N, C, H, W] that reach their threshold."""
        return self._detect_above_thresholds(self.predictor, images, threshold_ratio=1.0)

    def _detect_above_thresholds(
        self, predictor: Predictor, images: Tensor, threshold_ratio: float
    ) -> list[Detections]:
        results = []
        for detections in predictor.detect(images, threshold_ratio * min(self.thresholds.values())):
            thresholds = np.array([self._threshold_by_id[class_id] for class_id in detections.class_id.tolist()])
            results.append(detections[get_confidences(detections) >= threshold_ratio * thresholds])
        return results

    @torch.no_grad()
    def detect_consistent_boxes(
        self,
        network: Network,
        w: Tensor,
        images: Tensor,
        rng: torch.Generator,
        progress_callback: Callable[[int], object],
    ) -> list[Detections | None]:
        """Return the checked boxes of uint8 `images` [N, C, H, W], synthesized from `w`. None rejects an image.

        `progress_callback` receives the number of generator calls.
        """
        transforms = sample_transforms(len(w), network.is_rotation_equivariant, rng)
        original = self.detect(images)
        results: list[Detections | None] = [None] * len(w)
        indices = [index for index, detections in enumerate(original) if len(detections)]
        if not indices:
            return results
        transformed_images = to_uint8(network.with_search_precision().synthesize(w[indices], transforms[indices]))
        progress_callback(len(indices))
        rechecked = self._detect_above_thresholds(self._recheck_predictor, transformed_images, RECHECK_THRESHOLD_RATIO)
        for index, redetected in zip(indices, rechecked, strict=True):
            results[index] = filter_consistent_boxes(
                original[index], redetected, transforms[index].numpy(), get_image_size(images), self.min_confidence
            )
        return results

    def create_candidate_scorer(self, search_extractor: FeatureExtractor) -> CandidateScorer:
        """Return a function from a target class index and uint8 images to search features [N, D] and violations [N].

        A violation is the confidence that an image lacks in the target class; for `ANY_CLASS` it is 0.
        """
        return partial(self._score_candidates, search_extractor)

    def _score_candidates(
        self, search_extractor: FeatureExtractor, target_class_index: int, images: Tensor
    ) -> tuple[Tensor, Tensor]:
        features = search_extractor(images)
        if target_class_index == ANY_CLASS:
            # A detector can cost more than the generator, so replacing the rejected images is cheaper.
            return features, features.new_zeros(len(features))
        confidences = copy_to_device(self.predictor.compute_class_confidences(images), features.device)
        output_index = self._output_indices[target_class_index]
        return features, (self._target_confidences[output_index] - confidences[:, output_index]).clamp_min(0)
