"""The `video` command: a looping interpolation between latents."""

import logging
from collections.abc import Iterator
from typing import Any

from stylegan3_icso.commands.load_network import load_network
from stylegan3_icso.generation.interpolation import InterpolationConfig, render_frames
from stylegan3_icso.generation.video_writer import check_video_size, write_video
from stylegan3_icso.options.video import VideoOptions
from stylegan3_icso.runs.progress import create_progress_bar
from stylegan3_icso.utils.atomic_io import ensure_path_absent

logger = logging.getLogger(__name__)


def run_video(options: VideoOptions) -> dict[str, Any]:
    """Write the video, and return its path, frame count and size."""
    ensure_path_absent(options.out)
    network = load_network(options.network, options.device, options.precision, options.engine)
    rows, columns = options.get_grid_shape()
    config = InterpolationConfig(
        rows=rows,
        columns=columns,
        seeds=options.get_keyframe_seeds(),
        shuffle_seed=options.shuffle_seed,
        frames_per_keyframe=options.w_frames,
        psi=options.trunc,
        stabilize=options.stabilize_video,
        class_index=None if options.class_index is None else network.resolve_class(options.class_index),
    )
    width = columns * network.resolution
    height = rows * network.resolution
    check_video_size(options.out, width, height, config.frame_count)
    with create_progress_bar("video", config.frame_count, "frames") as progress_bar:

        def render_with_progress() -> Iterator[Any]:
            for frame in render_frames(network, config):
                yield frame
                progress_bar.update()

        write_video(options.out, render_with_progress())
    logger.info("Wrote %d frames to %s.", config.frame_count, options.out)
    return {"file": str(options.out), "frames": config.frame_count, "width": width, "height": height}
