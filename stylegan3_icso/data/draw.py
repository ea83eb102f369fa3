"""Draw boxes on images. Class names are in a legend, because captions would cover small boxes."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from stylegan3_icso.data.decode import Pixels
from stylegan3_icso.data.detections import ClassMap, Detections
from stylegan3_icso.data.encode import make_image_grid, to_pillow_image

_COLORS = ("#ffe119", "#00e5ff", "#ff3cac", "#7cff4f", "#ff8c1a", "#b98cff", "#ffffff", "#ff4040")
_GOLDEN_ANGLE = 137.5  # degrees of hue between the colors of any further classes
_MAX_NAME_LENGTH = 24
_FONT_SIZE = 14
_LEGEND_ENTRY_WIDTH = 192
_LEGEND_ROW_HEIGHT = 24


def draw_detection_grid(
    images: Sequence[Pixels], detections: Sequence[Detections | None], classes: ClassMap, cell_size: int = 192
) -> Pixels:
    """Return a grid [H, W, 3] of square `images` [S, S, 1 or 3] with boxes, above a legend of the boxes' classes."""
    drawn_ids = sorted({class_id for boxes in detections if boxes for class_id in boxes.class_id.tolist()})
    colors = {class_id: _get_color(index) for index, class_id in enumerate(classes)}
    cells = []
    for pixels, boxes in zip(images, detections, strict=True):
        cell = to_pillow_image(pixels).convert("RGB").resize((cell_size, cell_size), Image.Resampling.BICUBIC)
        draw = ImageDraw.Draw(cell)
        scaled = (boxes or Detections.empty()).scale(cell_size / len(pixels))
        for class_id, xyxy in zip(scaled.class_id.tolist(), scaled.xyxy.clip(0, cell_size - 1).tolist(), strict=True):
            draw.rectangle(xyxy, outline=colors[class_id], width=2)
        cells.append(np.asarray(cell))
    grid = make_image_grid(cells, max_cell_size=cell_size)
    entries = [(_format_name(class_id, classes[class_id]), colors[class_id]) for class_id in drawn_ids]
    return np.vstack([grid, _draw_legend(entries, grid.shape[1])]) if entries else grid


def _get_color(index: int) -> str:
    return _COLORS[index] if index < len(_COLORS) else f"hsv({index * _GOLDEN_ANGLE % 360:.0f}, 60%, 100%)"


def _format_name(class_id: int, name: str) -> str:
    return name[:_MAX_NAME_LENGTH] if name.isascii() else f"class {class_id}"  # the font has few glyphs


def _draw_legend(entries: Sequence[tuple[str, str]], width: int) -> Pixels:
    """Return an image [H, width, 3] with each of the (text, color) `entries`."""
    column_count = max(width // _LEGEND_ENTRY_WIDTH, 1)
    row_count = (len(entries) + column_count - 1) // column_count
    legend = Image.new("RGB", (width, row_count * _LEGEND_ROW_HEIGHT))
    draw = ImageDraw.Draw(legend)
    font = ImageFont.load_default(_FONT_SIZE)
    for index, (text, color) in enumerate(entries):
        row, column = divmod(index, column_count)
        left = column * _LEGEND_ENTRY_WIDTH + 4
        top = row * _LEGEND_ROW_HEIGHT + 4
        draw.rectangle((left, top, left + _FONT_SIZE, top + _FONT_SIZE), outline=color, width=2)
        draw.text((left + _FONT_SIZE + 6, top), text, color, font)
    return np.asarray(legend)
