"""Options of the `video` command. The seed, grid and frame options are those of NVIDIA's gen_video.py."""

import re
from dataclasses import dataclass
from pathlib import Path

from stylegan3_icso.options.base import INTEGER_SEQUENCE, Group, option
from stylegan3_icso.options.fields import INTEGER, parse_class
from stylegan3_icso.options.generate import parse_seeds
from stylegan3_icso.options.search import NetworkOptions
from stylegan3_icso.utils.errors import UserError

DEFAULT_KEYFRAMES = 4
MAX_KEYFRAMES = 1000
MAX_CELLS = 256


@dataclass(frozen=True, kw_only=True)
class VideoOptions(NetworkOptions):
    network: str = option("demo", "A network file, https URL, run directory or published name.")
    out: Path = option(Path("video.mp4"), "The output file, which must not exist: .mp4 or .gif.")
    seeds: str | None = option(
        None,
        f"Keyframe seeds, such as 0-31, divided in order among the cells. [default: {DEFAULT_KEYFRAMES} per cell]",
        accepts=INTEGER_SEQUENCE,
    )
    grid: str = option("1x1", "Columns and rows of cells, such as 4x2.")
    w_frames: int = option(120, "Frames from one keyframe to the next.", low=1, high=10_000)
    num_keyframes: int | None = option(
        None,
        "Keyframes per cell; --seeds repeats if it is too short. [default: the number of seeds per cell]",
        low=1,
        high=MAX_KEYFRAMES,
        group=Group.OUTPUT,
    )
    shuffle_seed: int | None = option(
        None, "Shuffle --seeds with this random seed.", low=0, high=2**32 - 1, group=Group.OUTPUT
    )
    trunc: float = option(1.0, "Truncation psi.", low=-10, high=10, group=Group.OUTPUT)
    stabilize_video: bool = option(False, "Hold the generator's input transform constant.", group=Group.OUTPUT)
    class_index: str | int | None = option(
        None,
        "The class of every cell, by name or index. [default: all classes in turn]",
        flag="--class",
        accepts=INTEGER,
        group=Group.OUTPUT,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "class_index", parse_class(self.class_index))
        if self.out.suffix.lower() not in (".mp4", ".gif"):
            raise UserError(f"--out {self.out}: must end in .mp4 or .gif")
        self.get_keyframe_seeds()

    def get_grid_shape(self) -> tuple[int, int]:
        """Return (rows, columns)."""
        match = re.fullmatch(r"([1-9][0-9]{0,2})[x,]([1-9][0-9]{0,2})", self.grid.strip())
        if not match or int(match[1]) * int(match[2]) > MAX_CELLS:
            raise UserError(f"--grid {self.grid!r}: expected COLUMNSxROWS, such as 4x2, with at most {MAX_CELLS} cells")
        return int(match[2]), int(match[1])

    def get_keyframe_seeds(self) -> list[int]:
        """Return the seeds of the first cell's keyframes, then the second cell's, and so on, before shuffling."""
        rows, columns = self.get_grid_shape()
        cell_count = rows * columns
        if self.seeds is None:
            return list(range(cell_count * (self.num_keyframes or DEFAULT_KEYFRAMES)))
        seeds = parse_seeds(self.seeds)
        if self.num_keyframes:
            return [seeds[index % len(seeds)] for index in range(cell_count * self.num_keyframes)]
        if len(seeds) % cell_count or len(seeds) > cell_count * MAX_KEYFRAMES:
            raise UserError(
                f"--seeds lists {len(seeds)} seeds; --grid {self.grid} requires a multiple of {cell_count}, "
                f"up to {cell_count * MAX_KEYFRAMES}, or --num-keyframes"
            )
        return seeds
