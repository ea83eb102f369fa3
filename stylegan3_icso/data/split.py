"""Assign frames to the train, holdout and test splits."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path, PurePosixPath
from typing import Protocol, TypeVar

import numpy as np

from stylegan3_icso.data.decode import Pixels
from stylegan3_icso.data.near_duplicates import find_similar_pairs, get_origin_key, group_near_duplicates
from stylegan3_icso.data.perceptual_hash import PerceptualHashes, compute_perceptual_hashes, match_hashes
from stylegan3_icso.data.source_dataset import SourceImage, Split
from stylegan3_icso.utils.errors import UserError

Name = TypeVar("Name", str, PurePosixPath)

SPLITS: tuple[Split, ...] = ("train", "holdout", "test")


@dataclass(frozen=True)
class SplitConfig:
    """How to hold out images from a dataset that has no validation split."""

    holdout_fraction: float = 0.1
    split_by: str = "photo"  # "photo" holds out groups of near-duplicates, "folder" whole directories
    seed: int = 0


class Thumbnail(Protocol):
    """A usable frame, reduced to [THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3]."""

    @property
    def source(self) -> SourceImage: ...

    @property
    def pixels(self) -> Pixels: ...


@dataclass
class SplitAssignment:
    """The result of `assign_splits`, by file name. Each usable file is in either `splits` or `duplicates`."""

    splits: dict[PurePosixPath, Split] = field(default_factory=dict)
    groups: dict[PurePosixPath, int] = field(default_factory=dict)
    # For each file that was dropped from training, the holdout or test image that it matches.
    duplicates: dict[PurePosixPath, PurePosixPath] = field(default_factory=dict)
    # For each of the user's validation images, the test image that it matches. Both are kept.
    holdout_duplicates: dict[PurePosixPath, PurePosixPath] = field(default_factory=dict)


def format_duplicates(duplicates: Mapping[Name, Name]) -> str:
    """Return a message about the non-empty `SplitAssignment.duplicates`."""
    name, match = next(iter(duplicates.items()))
    return (
        f"Dropped {len(duplicates)} training images that are near-duplicates of validation or test images "
        f"(first: {name} matches {match})."
    )


def has_user_split(images: Sequence[SourceImage]) -> bool:
    """Return whether `images` span several of the user's splits. One split alone is a dataset in its own right."""
    return len({image.split or "train" for image in images}) > 1


def has_user_holdout(images: Sequence[SourceImage]) -> bool:
    """Return whether the user's validation split is the holdout of `images`."""
    return has_user_split(images) and any(image.split == "holdout" for image in images)


def assign_splits(
    root: Path,
    images: Sequence[SourceImage],
    thumbnails: Sequence[Thumbnail],
    config: SplitConfig,
    seen_hashes: PerceptualHashes | None = None,
) -> SplitAssignment:
    """Split the `images` of the dataset at `root`, of whose usable frames `thumbnails` has one each.

    The user's validation and test images keep their split, and their near-duplicates are dropped from training.
    Without a validation split, the holdout is sampled from the training images according to `config`. It avoids
    the images that match `seen_hashes`, which a network was already trained on.
    """
    assignment = SplitAssignment()
    candidates = list(thumbnails)
    if has_user_split(images):
        holdout = [item for item in thumbnails if item.source.split == "holdout"]
        test = [item for item in thumbnails if item.source.split == "test"]
        reserved = holdout + test
        candidates = [item for item in thumbnails if item.source.split not in ("holdout", "test")]
        assignment.splits = {item.source.entry.name: item.source.split for item in reserved if item.source.split}
        assignment.duplicates = _find_leaked_files(candidates, reserved)
        assignment.holdout_duplicates = _find_leaked_files(holdout, test)
        candidates = [item for item in candidates if item.source.entry.name not in assignment.duplicates]
    if not candidates:
        cause = format_duplicates(assignment.duplicates) if assignment.duplicates else "Its other splits are not used."
        raise UserError(f"{root}: has no usable training image. {cause}")

    holdout_fraction = 0 if has_user_holdout(images) else config.holdout_fraction
    names = [item.source.entry.name for item in candidates]
    keys = [name.parent if config.split_by == "folder" else get_origin_key(name) for name in names]
    if config.split_by == "folder" and holdout_fraction and len(set(keys)) < 2:
        raise UserError(f"{root}: --split-by folder needs training images in at least two directories")
    groups = group_near_duplicates([item.pixels for item in candidates], keys, by_content=holdout_fraction > 0)
    labels = [item.source.label for item in candidates]
    seen_groups = set()
    if seen_hashes is not None and holdout_fraction:
        is_seen = match_hashes(compute_perceptual_hashes([item.pixels for item in candidates]), seen_hashes)
        seen_groups = set(compress(groups, is_seen))
    holdout_groups = choose_holdout_groups(groups, labels, holdout_fraction, config.seed, seen_groups)
    for name, group in zip(names, groups, strict=True):
        assignment.splits[name] = "holdout" if group in holdout_groups else "train"
        assignment.groups[name] = group
    return assignment


def _find_leaked_files(
    queries: Sequence[Thumbnail], reserved: Sequence[Thumbnail]
) -> dict[PurePosixPath, PurePosixPath]:
    """Map each file of `queries` to a `reserved` file that it, or another file of the same origin, matches."""
    if not queries or not reserved:
        return {}
    query_names = [item.source.entry.name for item in queries]
    reserved_names = [item.source.entry.name for item in reserved]
    query_keys = [get_origin_key(name) for name in query_names]
    match_by_key: dict[str, PurePosixPath] = {}

    name_by_content = {item.pixels.tobytes(): item.source.entry.name for item in reserved}
    for key, item in zip(query_keys, queries, strict=True):
        if match := name_by_content.get(item.pixels.tobytes()):
            match_by_key.setdefault(key, match)
    pairs = find_similar_pairs([item.pixels for item in queries], [item.pixels for item in reserved])
    for query_index, reserved_index in pairs:
        match_by_key.setdefault(query_keys[query_index], reserved_names[reserved_index])
    for name in reserved_names:
        match_by_key.setdefault(get_origin_key(name), name)
    return {name: match_by_key[key] for name, key in zip(query_names, query_keys, strict=True) if key in match_by_key}


def choose_holdout_groups(
    groups: Sequence[int], labels: Sequence[int | None], fraction: float, seed: int, seen_groups: Set[int] = frozenset()
) -> set[int]:
    """Return groups that contain about `fraction` of each class. Every class keeps a group for training.

    A group id is the index of the group's first frame in `groups` and `labels`. `seen_groups` are not held out, unless
    every group is one.
    """
    group_sizes = Counter(groups)
    available_groups = (group_sizes.keys() - seen_groups) or group_sizes.keys()
    groups_by_class: dict[int | None, list[int]] = defaultdict(list)
    for group in group_sizes:
        groups_by_class[labels[group]].append(group)
    rng = np.random.default_rng(seed)
    holdout_groups = set()
    for class_groups in groups_by_class.values():
        missing_count = fraction * sum(group_sizes[group] for group in class_groups)
        training_group_count = len(class_groups)
        for group in rng.permutation(class_groups).tolist():
            reduces_error = group_sizes[group] <= 2 * missing_count
            if training_group_count > 1 and reduces_error and group in available_groups:
                holdout_groups.add(group)
                missing_count -= group_sizes[group]
                training_group_count -= 1
    eligible = [group for class_groups in groups_by_class.values() if len(class_groups) > 1 for group in class_groups]
    eligible = [group for group in eligible if group in available_groups]
    if fraction and not holdout_groups and eligible:
        holdout_groups.add(min(eligible, key=group_sizes.__getitem__))
    return holdout_groups
