"""Compare generated images with the real images that the network may have memorized."""

import torch
from torch import Tensor

from stylegan3_icso.data.crop_dataset import CropDataset
from stylegan3_icso.data.decode import Pixels
from stylegan3_icso.generation.real_features import RealFeatures
from stylegan3_icso.metrics.memorization import Matches, MemorizationDetector, make_thumbnails
from stylegan3_icso.utils.device import copy_to_device

MAX_CALIBRATION_IMAGES = 500


class CopyDetector:
    """A `MemorizationDetector` over `real`.

    The threshold is calibrated on `holdout` or, without one, on crops of `real` against those of all other files.
    """

    def __init__(self, real: RealFeatures, holdout: CropDataset | None) -> None:
        self.names = real.names  # the source file of each index that `match` returns
        self._dataset = real.dataset
        self._device = real.thumbnails.device
        self._detector = MemorizationDetector(real.thumbnails)
        self._detector.calibrate(self._match_holdout(holdout) if holdout else self._match_leave_one_out(real))
        self.threshold = self._detector.threshold

    def match(self, images: Tensor) -> Matches:
        """Return the most similar real crop for each of the uint8 `images` [N, C, H, W]."""
        return self._detector.match(make_thumbnails(copy_to_device(images, self._device)))

    def read_crop(self, index: int) -> Pixels:
        """Return the pixels [H, W, C] of the real crop `index`."""
        name = self.names[index]
        crops = self._dataset.select([name]).read()
        return crops.pixels[index - self.names.index(name)].transpose(1, 2, 0)

    def _match_holdout(self, holdout: CropDataset) -> Matches:
        queries = RealFeatures.extract(holdout, None, self._device, MAX_CALIBRATION_IMAGES)
        return self._detector.match(queries.thumbnails)

    def _match_leave_one_out(self, real: RealFeatures) -> Matches:
        file_ids_by_name = {name: index for index, name in enumerate(real.names)}
        file_ids = torch.tensor([file_ids_by_name[name] for name in real.names])
        rows = slice(None, None, len(file_ids) // MAX_CALIBRATION_IMAGES + 1)
        is_same_file = file_ids[rows, None] == file_ids
        return self._detector.match(real.thumbnails[rows], is_same_file)
