"""Detects generated images that copy a real image, even mirrored or shifted.

The decision is made in pixel space, which no search optimizes: it uses the highest correlation of the band-passed
thumbnails over all shifts. Their amplitude spectra, which a shift barely changes, select the candidate real images.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan3_icso.ops.matmul import compute_squared_distances
from stylegan3_icso.utils.device import copy_to_device

THUMBNAIL_SIZE = 32
MAX_SHIFT = 6  # in thumbnail pixels
CANDIDATE_COUNT = 8
FALSE_POSITIVE_RATE = 0.01
MIN_THRESHOLD = 0.8  # below it, unrelated stripe patterns match
MAX_THRESHOLD = 0.93  # above it, near-duplicates among the real images would hide true copies
_FFT_SIZE = THUMBNAIL_SIZE + 8
_BATCH_SIZE = 256
_MAX_FREQUENCY = 12  # cycles per thumbnail; the band-pass removes higher ones
_ENERGY_EPSILON = 10  # keeps two nearly uniform images from matching on rounding noise


class Matches(NamedTuple):
    """CPU tensors with one element for each query image."""

    real_index: Tensor  # [N], the most similar real image
    similarity: Tensor  # [N], at most 1


def make_thumbnails(images: Tensor) -> Tensor:
    """Return grayscale thumbnails [N, 32, 32] of uint8 `images` [N, C, H, W], on their device."""
    grayscale = images.float().mean(1, keepdim=True)
    return F.interpolate(grayscale, THUMBNAIL_SIZE, mode="bilinear", antialias=True)[:, 0]


def _blur_thumbnails(thumbnails: Tensor, sigma: float) -> Tensor:
    coordinates = torch.arange(THUMBNAIL_SIZE, device=thumbnails.device)
    log_weights = -((coordinates[:, None] - coordinates) ** 2) / (2 * sigma**2)
    weights = log_weights.clamp_min(-30).softmax(1)
    return weights @ thumbnails @ weights.T


def _apply_band_pass(thumbnails: Tensor) -> Tensor:
    return _blur_thumbnails(thumbnails, 0.7) - _blur_thumbnails(thumbnails, 2.0)


def _compute_spectra(band_passed: Tensor) -> Tensor:
    """Return unit vectors [N, D] of the compressed amplitude spectra of `band_passed` [N, 32, 32]."""
    window = torch.hann_window(THUMBNAIL_SIZE + 2, periodic=False, device=band_passed.device)[1:-1].sqrt()
    amplitudes = torch.fft.rfft2(band_passed * window * window[:, None]).abs()
    low_frequencies = amplitudes.roll(_MAX_FREQUENCY, 1)[:, : 2 * _MAX_FREQUENCY, : _MAX_FREQUENCY + 1]
    return F.normalize(low_frequencies.flatten(1).sqrt())


def _compute_max_correlation(queries: Tensor, candidates: Tensor) -> Tensor:
    """Return the highest normalized correlation [N, K] of `queries` [N, 1, H, W] with `candidates` [N, K, H, W]."""
    device = queries.device
    # Half-pixel steps, because a one-pixel shift of the image is a fractional shift of its thumbnail.
    shifts = torch.arange(-2 * MAX_SHIFT, 2 * MAX_SHIFT + 1, device=device)[:, None] / 2
    fft_shape = (_FFT_SIZE, _FFT_SIZE)
    cross_spectra = torch.fft.fft2(queries, fft_shape).conj() * torch.fft.fft2(candidates, fft_shape)
    inverse_basis = torch.exp(2j * torch.pi * shifts * torch.fft.fftfreq(_FFT_SIZE, device=device)) / _FFT_SIZE
    correlations = ((cross_spectra @ inverse_basis.T).mT @ inverse_basis.T).real.mT

    shifted = torch.arange(THUMBNAIL_SIZE, device=device) + shifts
    overlap = torch.minimum(shifted + 1, THUMBNAIL_SIZE - shifted).clamp(0, 1)  # [shifts, THUMBNAIL_SIZE]
    query_energies = overlap @ queries.square() @ overlap.T
    candidate_energies = overlap.flip(0) @ candidates.square() @ overlap.flip(0).T
    norms = (query_energies * candidate_energies).sqrt() + _ENERGY_EPSILON
    return (correlations / norms).flatten(2).amax(2)


class MemorizationDetector:
    """Searches on the CUDA device that holds `thumbnails`, or else on the CPU."""

    def __init__(self, thumbnails: Tensor) -> None:
        """`thumbnails` [R, 32, 32] are those of the real images."""
        self._device = thumbnails.device if thumbnails.device.type == "cuda" else torch.device("cpu")
        band_passed = _apply_band_pass(copy_to_device(thumbnails, self._device))
        self._band_passed = torch.cat([band_passed, band_passed.flip(2)])
        self._spectra = _compute_spectra(self._band_passed)
        self._real_count = len(thumbnails)
        self.threshold = MAX_THRESHOLD

    def calibrate(self, holdout_matches: Matches) -> None:
        """Set `threshold` to the similarity that FALSE_POSITIVE_RATE of the held-out images exceed."""
        quantile = holdout_matches.similarity.quantile(1 - FALSE_POSITIVE_RATE)
        self.threshold = float(quantile.clamp(MIN_THRESHOLD, MAX_THRESHOLD))

    def match(self, thumbnails: Tensor, ignored: Tensor | None = None) -> Matches:
        """Return the best match of each query, given its `thumbnails` [N, 32, 32].

        `ignored` [N, R] marks the real images that each query is not compared with.
        """
        batches = []
        for start in range(0, len(thumbnails), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            batches.append(self._match_batch(thumbnails[rows], None if ignored is None else ignored[rows]))
        real_indices, similarities = zip(*batches, strict=True)
        return Matches(torch.cat(real_indices).cpu(), torch.cat(similarities).cpu())

    def _match_batch(self, thumbnails: Tensor, ignored: Tensor | None) -> tuple[Tensor, Tensor]:
        queries = _apply_band_pass(copy_to_device(thumbnails, self._device))
        distances = compute_squared_distances(_compute_spectra(queries), self._spectra)
        if ignored is not None:
            distances = distances.masked_fill(copy_to_device(ignored, self._device).repeat(1, 2), torch.inf)
        candidate_distances, candidate_indices = distances.topk(min(CANDIDATE_COUNT, distances.shape[1]), largest=False)
        correlations = _compute_max_correlation(queries[:, None], self._band_passed[candidate_indices])
        similarity, best_candidate = correlations.masked_fill(candidate_distances.isinf(), 0).max(1)
        real_index = candidate_indices.gather(1, best_candidate[:, None])[:, 0] % self._real_count
        return real_index, similarity
