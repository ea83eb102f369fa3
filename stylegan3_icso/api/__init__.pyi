# Generated from stylegan3_icso/options by `python -m tools.write_api_stub`. Do not edit.

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal

import torch

def prepare(
    photos: str | PathLike[str],
    out: str | PathLike[str],
    *,
    resolution: int = 256,
    seed: int = 0,
    crop: Literal['auto', 'center', 'tile', 'objects'] = 'auto',
    crop_classes: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    tile_size: int | None = None,
    holdout: float = 0.1,
    split_by: Literal['photo', 'folder'] = 'photo',
    classes: Literal['auto', 'folders', 'none'] = 'auto',
    annotations: bool = True,
    annotation_path: str | PathLike[str] | None = None,
    allow_missing_images: bool = False,
    frame_seconds: float = 1.0,
) -> dict[str, Any]:
    """Crop `photos` (a directory, zip or video) into a training set and a holdout set.

    Args:
        photos: The dataset: a directory, zip, image or video.
        out: A new or empty output directory.
        resolution: Width and height of the crops, in pixels.
        seed: Random seed.
        crop: How images become square crops. auto crops around annotated objects, and takes the center of other
            images.
        crop_classes: Crop only around boxes of this class, such as a rare defect, and label each crop with it.
            May be repeated.
        tile_size: Size of a tile, and minimum size of an object crop, in source pixels. [default: the resolution]
        holdout: Fraction of the images held out of training, if the dataset has no validation split.
        split_by: Hold out groups of near-duplicate images (photo), or whole directories such as flights (folder).
        classes: Source of whole-image classes. auto reads dataset.json, or subdirectories unless they are named
            like splits, memory cards, flights or dates.
        annotations: Read the dataset's annotations.
        annotation_path: Annotation file, directory or zip, for layouts that cannot be inferred.
        allow_missing_images: Warn, instead of failing, about annotations whose image is absent.
        frame_seconds: Interval between the frames sampled from a video, in seconds.

    Returns:
        The content of prepared.json.

    Raises:
        UserError: An argument or an input file is invalid.
    """

def finetune(
    data: str | PathLike[str],
    out: str | PathLike[str],
    *,
    init_from: str | PathLike[str] | None = None,
    preset: Literal['slim', 'wide', 'small', 't', 'r'] | None = None,
    resolution: int | None = None,
    minutes: float | None = None,
    kimg: float | None = None,
    seed: int = 0,
    crop: Literal['auto', 'center', 'tile', 'objects'] = 'auto',
    crop_classes: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    tile_size: int | None = None,
    holdout: float = 0.1,
    split_by: Literal['photo', 'folder'] = 'photo',
    classes: Literal['auto', 'folders', 'none'] = 'auto',
    annotations: bool = True,
    annotation_path: str | PathLike[str] | None = None,
    allow_missing_images: bool = False,
    frame_seconds: float = 1.0,
    recipe: Literal['fast', 'adversarial', 'nvidia'] | None = None,
    snapshot_kimg: float | None = None,
    batch: int | None = None,
    gamma: float | None = None,
    penalty: Literal['r1', 'wgan-gp'] = 'r1',
    mirror: bool = True,
    augment: bool = True,
    freeze_d: int = 0,
    vision_aided: bool = True,
    latent_optimizer: Literal['none', 'icso', 'cso', 'pso', 'de', 'boa', 'woa', 'lgsea', 'ifgsm'] = 'none',
    latent_budget: int | None = None,
    gpus: int = 1,
    device: str | torch.device = 'auto',
    precision: Literal['auto', 'fp32', 'bf16', 'fp16'] = 'auto',
    dinov2_weights: str | PathLike[str] | None = None,
    guide_weights: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Train a network on your images, or resume its training.

    Args:
        data: Training images: a raw or prepared directory, or a zip.
        out: The run directory. Repeating the command resumes the run.
        init_from: The network to fine-tune: a file, a run directory, an https URL, a published network's name or
            'demo'.
        preset: The architecture to train from scratch. wide has twice the channels of slim; t and r are
            StyleGAN3's published ones. [default: slim]
        resolution: In pixels. Above that of `init_from`, it grows the network. [default: that of `init_from`,
            else 256; 64 for small, and for slim and wide on a CPU]
        minutes: Limit on the training time, over all resumptions. Raise it to extend a run. [default: 60 for slim
            and wide without `kimg`, else none]
        kimg: Limit on the training length, in thousands of images. Raise it to extend a run. [default: 1000 if
            there is no time limit]
        seed: Random seed.
        crop: How images become square crops. auto crops around annotated objects, and takes the center of other
            images.
        crop_classes: Crop only around boxes of this class, such as a rare defect, and label each crop with it.
            May be repeated.
        tile_size: Size of a tile, and minimum size of an object crop, in source pixels. [default: the resolution]
        holdout: Fraction of the images held out of training, if the dataset has no validation split.
        split_by: Hold out groups of near-duplicate images (photo), or whole directories such as flights (folder).
        classes: Source of whole-image classes. auto reads dataset.json, or subdirectories unless they are named
            like splits, memory cards, flights or dates.
        annotations: Read the dataset's annotations.
        annotation_path: Annotation file, directory or zip, for layouts that cannot be inferred.
        allow_missing_images: Warn, instead of failing, about annotations whose image is absent.
        frame_seconds: Interval between the frames sampled from a video, in seconds.
        recipe: The losses and optimizers; nvidia is StyleGAN3's published recipe. [default: fast; adversarial for
            presets other than slim and wide, and for networks of another recipe]
        snapshot_kimg: Thousands of images between snapshots. [default: 20; on a CPU 4]
        batch: Images per step, over all GPUs. [default: 32; on a CPU 4 to 16]
        gamma: Weight of the gradient penalty. [default: from the resolution and `batch`]
        penalty: The discriminator's gradient penalty.
        mirror: Flip training images horizontally with probability 0.5.
        augment: Use adaptive discriminator augmentation.
        freeze_d: Number of discriminator layers to freeze, counted from the input.
        vision_aided: Train against a frozen pretrained backbone too, except in `recipe` nvidia.
        latent_optimizer: Optimizer for the latents of the discriminator's update.
        latent_budget: Generator calls per latent for `latent_optimizer`. [default: 8; 2 for ifgsm]
        gpus: Number of processes on this machine, one per GPU. With `device` cpu they share the cores.
        device: auto, cpu, cuda, cuda:N or mps.
        precision: auto is fp16 on CUDA. On a CPU it is fp32, with bf16 for search and training if the CPU
            supports it.
        dinov2_weights: A local copy of timm/vit_small_patch14_dinov2.lvd142m.
        guide_weights: Local backbone weights for offline use: a file, or a directory of <timm name>.safetensors
            files.

    Returns:
        The content of run.json.

    Raises:
        UserError: An argument or an input file is invalid.
    """

def train_labeler(
    network: str | PathLike[str],
    *,
    out: str | PathLike[str] | None = None,
    data: str | PathLike[str] | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str | torch.device = 'auto',
    precision: Literal['auto', 'fp32', 'bf16', 'fp16'] = 'auto',
    guide_weights: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Train a detector on your annotations, to label generated images.

    Args:
        network: A network file, or a training run's directory.
        out: A new .safetensors file. [default: NAME-labelled.safetensors, beside the network]
        data: An annotated dataset, raw or prepared. [default: the run's data]
        steps: Training steps of a detector. [default: 4000 steps of 16 images; on a CPU 1000 of 8]
        seed: Random seed.
        device: auto, cpu, cuda, cuda:N or mps.
        precision: auto is fp16 on CUDA. On a CPU it is fp32, with bf16 for search and training if the CPU
            supports it.
        guide_weights: Local backbone weights for offline use: a file, or a directory of <timm name>.safetensors
            files.

    Returns:
        The labeler's holdout scores, and the path of the network file that contains it.

    Raises:
        UserError: An argument or an input file is invalid.
    """

def generate(
    network: str | PathLike[str] = 'demo',
    *,
    real: str | PathLike[str] | None = None,
    n: int | None = None,
    out: str | PathLike[str] = 'poles',
    optimizer: Literal['icso', 'cso', 'pso', 'de', 'boa', 'woa', 'lgsea', 'gaussian', 'best-of-n', 'ifgsm'] = 'icso',
    seed: int = 0,
    seeds: str | Iterable[int] | None = None,
    class_index: str | int | None = None,
    objective: Literal['set', 'paper'] = 'set',
    fitness: Literal['icso', 'e-gan', 'ie-gan', 'no-penalty', 'unnormalized', 'as-printed'] = 'icso',
    space: Literal['z', 'w', 'w+'] | None = None,
    budget: int | None = None,
    trunc: float = 1.0,
    labels: Literal['yolo', 'coco', 'voc'] | None = None,
    quota: str | Sequence[str] | Mapping[str, int] = (),
    balance: bool = False,
    label_classes: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    min_confidence: float | None = None,
    detector: str | PathLike[str] | Callable[..., Any] | None = None,
    include_real: bool = True,
    replace_copies: bool = True,
    format: Literal['png', 'jpg'] = 'png',
    gpus: int = 1,
    engine: Literal['builtin', 'nvlabs'] = 'builtin',
    device: str | torch.device = 'auto',
    precision: Literal['auto', 'fp32', 'bf16', 'fp16'] = 'auto',
    guide_weights: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Write a synthetic dataset from a network, or resume one.

    Args:
        network: An NVIDIA .pkl or a .safetensors file, by path, https URL or published name, or a training run's
            directory.
        real: The images to match and to check for copies: a dataset, raw or prepared, or a training run.
            [default: the target embedding in the network]
        n: Number of images. A larger value extends an existing dataset. [default: 200]
        out: The output directory. Repeating the command resumes it.
        optimizer: The method that selects the latents.
        seed: Random seed.
        seeds: With `optimizer` gaussian: NVIDIA's seeds, such as 0-3,10.
        class_index: Generate only this class of a conditional network, by name or index. [default: all classes,
            evenly]
        objective: set matches the dataset's distribution to the real images; paper is the ICSO paper's per-image
            fitness.
        fitness: The fitness function of `objective` paper.
        space: The latent space to search. [default: w for `objective` set with real images, else z]
        budget: Mean generator calls per image, including the final rendering. [default: 5 from 5,000 images, 5 to
            24 for fewer; 8 without real images; paper 166; ifgsm 21]
        trunc: Truncation psi.
        labels: Write bounding boxes in this format.
        quota: With `labels`: CLASS=COUNT, the minimum number of images that contain a class. May be repeated.
        balance: With `labels`: give every class an equal quota.
        label_classes: With `labels`: export only this class. May be repeated. [default: all]
        min_confidence: With `labels`: replace any image that has an object below this confidence. [default: per-
            class thresholds]
        detector: With `labels`: your own detector, as an ONNX file in Ultralytics' export layout or, in Python, a
            callable. [default: the network's labeler]
        include_real: With `labels`: also export the training and validation tiles of `real`, or of the run's
            data.
        replace_copies: With `real`: replace any image that copies a real image. With `seeds`, copies are only
            marked.
        format: Image format.
        gpus: Number of processes on this machine, one per GPU. With `device` cpu they share the cores.
        engine: nvlabs runs NVIDIA's modules from the checkout at $STYLEGAN3_DIR.
        device: auto, cpu, cuda, cuda:N or mps.
        precision: auto is fp16 on CUDA. On a CPU it is fp32, with bf16 for search and training if the CPU
            supports it.
        guide_weights: Local backbone weights for offline use: a file, or a directory of <timm name>.safetensors
            files.

    Returns:
        The content of run.json.

    Raises:
        UserError: An argument or an input file is invalid.
    """

def evaluate(
    network: str | PathLike[str] | None = None,
    *,
    images: str | PathLike[str] | None = None,
    out: str | PathLike[str] = 'evaluation',
    real: str | PathLike[str] | None = None,
    metrics: str | Sequence[str] = ('fd_dinov2', 'kd_dinov2', 'prdc_dinov2'),
    samples: int | None = None,
    seed: int = 0,
    optimizer: Literal['icso', 'cso', 'pso', 'de', 'boa', 'woa', 'lgsea', 'gaussian', 'best-of-n', 'ifgsm'] = 'gaussian',
    objective: Literal['set', 'paper'] = 'set',
    fitness: Literal['icso', 'e-gan', 'ie-gan', 'no-penalty', 'unnormalized', 'as-printed'] = 'icso',
    space: Literal['z', 'w', 'w+'] | None = None,
    budget: int | None = None,
    trunc: float = 1.0,
    gpus: int = 1,
    engine: Literal['builtin', 'nvlabs'] = 'builtin',
    device: str | torch.device = 'auto',
    precision: Literal['auto', 'fp32', 'bf16', 'fp16'] = 'auto',
    inception_weights: str | PathLike[str] | None = None,
    dinov2_weights: str | PathLike[str] | None = None,
    vgg_weights: str | PathLike[str] | None = None,
    guide_weights: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Compute quality metrics of a network or a directory of images.

    Args:
        network: The network to sample.
        images: A directory or zip of images to score instead.
        out: The output directory. Repeating the command resumes it.
        real: Real images: a prepared directory, a training run, or a raw dataset. Scores use its holdout or
            validation split. [default: the data of a `network` run]
        metrics: Comma-separated. NVIDIA's names run NVIDIA's protocols.
        samples: Number of images to score. [default: 1,000; 50,000 for NVIDIA's protocols]
        seed: Random seed.
        optimizer: How the network is sampled.
        objective: set matches the dataset's distribution to the real images; paper is the ICSO paper's per-image
            fitness.
        fitness: The fitness function of `objective` paper.
        space: The latent space to search. [default: w for `objective` set with real images, else z]
        budget: Mean generator calls per image, including the final rendering. [default: 5 from 5,000 images, 5 to
            24 for fewer; 8 without real images; paper 166; ifgsm 21]
        trunc: Truncation psi.
        gpus: Number of processes on this machine, one per GPU. With `device` cpu they share the cores.
        engine: nvlabs runs NVIDIA's modules from the checkout at $STYLEGAN3_DIR.
        device: auto, cpu, cuda, cuda:N or mps.
        precision: auto is fp16 on CUDA. On a CPU it is fp32, with bf16 for search and training if the CPU
            supports it.
        inception_weights: A local copy of torch-fidelity's Inception weights.
        dinov2_weights: A local copy of timm/vit_small_patch14_dinov2.lvd142m.
        vgg_weights: A local copy of timm/vgg16.tv_in1k.
        guide_weights: Local backbone weights for offline use: a file, or a directory of <timm name>.safetensors
            files.

    Returns:
        The content of metrics.json.

    Raises:
        UserError: An argument or an input file is invalid.
    """

def compare(
    network: str | PathLike[str],
    *,
    optimizers: str | Sequence[str] = ('gaussian', 'ifgsm', 'icso'),
    seeds: int = 3,
    out: str | PathLike[str] = 'comparison',
    real: str | PathLike[str] | None = None,
    metrics: str | Sequence[str] = ('fd_dinov2', 'kd_dinov2', 'prdc_dinov2'),
    samples: int | None = None,
    seed: int = 0,
    objective: Literal['set', 'paper'] = 'set',
    fitness: Literal['icso', 'e-gan', 'ie-gan', 'no-penalty', 'unnormalized', 'as-printed'] = 'icso',
    space: Literal['z', 'w', 'w+'] | None = None,
    budget: int | None = None,
    trunc: float = 1.0,
    engine: Literal['builtin', 'nvlabs'] = 'builtin',
    device: str | torch.device = 'auto',
    precision: Literal['auto', 'fp32', 'bf16', 'fp16'] = 'auto',
    inception_weights: str | PathLike[str] | None = None,
    dinov2_weights: str | PathLike[str] | None = None,
    vgg_weights: str | PathLike[str] | None = None,
    guide_weights: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Compare latent optimizers on one network, over several seeds.

    Args:
        network: The network to sample.
        optimizers: Comma-separated. gaussian is always the baseline.
        seeds: Number of seeds, counting up from `seed`.
        out: The output directory. Repeating the command resumes it.
        real: Real images: a prepared directory, a training run, or a raw dataset. Scores use its holdout or
            validation split. [default: the data of a `network` run]
        metrics: Comma-separated. NVIDIA's names run NVIDIA's protocols.
        samples: Number of images to score. [default: 1,000; 50,000 for NVIDIA's protocols]
        seed: Random seed.
        objective: set matches the dataset's distribution to the real images; paper is the ICSO paper's per-image
            fitness.
        fitness: The fitness function of `objective` paper.
        space: The latent space to search. [default: w for `objective` set with real images, else z]
        budget: Mean generator calls per image, including the final rendering. [default: 5 from 5,000 images, 5 to
            24 for fewer; 8 without real images; paper 166; ifgsm 21]
        trunc: Truncation psi.
        engine: nvlabs runs NVIDIA's modules from the checkout at $STYLEGAN3_DIR.
        device: auto, cpu, cuda, cuda:N or mps.
        precision: auto is fp16 on CUDA. On a CPU it is fp32, with bf16 for search and training if the CPU
            supports it.
        inception_weights: A local copy of torch-fidelity's Inception weights.
        dinov2_weights: A local copy of timm/vit_small_patch14_dinov2.lvd142m.
        vgg_weights: A local copy of timm/vgg16.tv_in1k.
        guide_weights: Local backbone weights for offline use: a file, or a directory of <timm name>.safetensors
            files.

    Returns:
        The content of compare.json.

    Raises:
        UserError: An argument or an input file is invalid.
    """

def utility(
    network: str | PathLike[str],
    *,
    n: int = 1000,
    images: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    source: str | PathLike[str] | None = None,
    out: str | PathLike[str] = 'utility',
    data: str | PathLike[str] | None = None,
    steps: int | None = None,
    seed: int = 0,
    budget: int | None = None,
    seeds: int = 3,
    mix: str | Sequence[str] = ('half',),
    device: str | torch.device = 'auto',
    precision: Literal['auto', 'fp32', 'bf16', 'fp16'] = 'auto',
    guide_weights: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Measure whether synthetic images improve a detector.

    Args:
        network: A network file, or a training run's directory.
        n: Number of synthetic images for each optimizer.
        images: Add an arm with this existing labeled dataset, generated or not. May be repeated.
        source: The raw dataset from which `data` was prepared, so that whole frames are scored. [default: the
            run's]
        out: The output directory. Repeating the command resumes it.
        data: An annotated dataset, raw or prepared. [default: the run's data]
        steps: Training steps of a detector. [default: 4000 steps of 16 images; on a CPU 1000 of 8]
        seed: Random seed.
        budget: Generator calls per ICSO image. [default: as gen-poles]
        seeds: Number of detectors to train for each arm.
        mix: The synthetic fraction of each batch; pretrain is 1 for 40% of the steps, then 0. Comma-separated.
        device: auto, cpu, cuda, cuda:N or mps.
        precision: auto is fp16 on CUDA. On a CPU it is fp32, with bf16 for search and training if the CPU
            supports it.
        guide_weights: Local backbone weights for offline use: a file, or a directory of <timm name>.safetensors
            files.

    Returns:
        The content of utility.json.

    Raises:
        UserError: An argument or an input file is invalid.
    """

def map_features(
    *sources: str | PathLike[str],
    network: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    images: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    real: str | PathLike[str] | None = None,
    samples: int = 1000,
    out: str | PathLike[str] = 'map',
    seed: int = 0,
    engine: Literal['builtin', 'nvlabs'] = 'builtin',
    device: str | torch.device = 'auto',
    precision: Literal['auto', 'fp32', 'bf16', 'fp16'] = 'auto',
) -> dict[str, Any]:
    """Plot `sources` (runs, networks, image directories) and the real images with t-SNE.

    Args:
        sources: Run directories, network files or image directories.
        network: A network or run directory to map. May be repeated.
        images: A directory of images to map. May be repeated.
        real: Real images; only the train split is used. [default: the data of the run]
        samples: Number of images from each set.
        out: The output directory, which must be new or empty.
        seed: Random seed.
        engine: nvlabs runs NVIDIA's modules from the checkout at $STYLEGAN3_DIR.
        device: auto, cpu, cuda, cuda:N or mps.
        precision: auto is fp16 on CUDA. On a CPU it is fp32, with bf16 for search and training if the CPU
            supports it.

    Returns:
        The content of map.json.

    Raises:
        UserError: An argument or an input file is invalid.
    """

def video(
    network: str | PathLike[str] = 'demo',
    *,
    out: str | PathLike[str] = 'video.mp4',
    seeds: str | Iterable[int] | None = None,
    grid: str | PathLike[str] = '1x1',
    w_frames: int = 120,
    num_keyframes: int | None = None,
    shuffle_seed: int | None = None,
    trunc: float = 1.0,
    stabilize_video: bool = False,
    class_index: str | int | None = None,
    engine: Literal['builtin', 'nvlabs'] = 'builtin',
    device: str | torch.device = 'auto',
    precision: Literal['auto', 'fp32', 'bf16', 'fp16'] = 'auto',
) -> dict[str, Any]:
    """Write a looping latent interpolation as MP4 or GIF.

    Args:
        network: A network file, https URL, run directory or published name.
        out: The output file, which must not exist: .mp4 or .gif.
        seeds: Keyframe seeds, such as 0-31, divided in order among the cells. [default: 4 per cell]
        grid: Columns and rows of cells, such as 4x2.
        w_frames: Frames from one keyframe to the next.
        num_keyframes: Keyframes per cell; `seeds` repeats if it is too short. [default: the number of seeds per
            cell]
        shuffle_seed: Shuffle `seeds` with this random seed.
        trunc: Truncation psi.
        stabilize_video: Hold the generator's input transform constant.
        class_index: The class of every cell, by name or index. [default: all classes in turn]
        engine: nvlabs runs NVIDIA's modules from the checkout at $STYLEGAN3_DIR.
        device: auto, cpu, cuda, cuda:N or mps.
        precision: auto is fp16 on CUDA. On a CPU it is fp32, with bf16 for search and training if the CPU
            supports it.

    Returns:
        The file, frame count, width and height.

    Raises:
        UserError: An argument or an input file is invalid.
    """

def coevolve(
    data: str | PathLike[str],
    out: str | PathLike[str],
    *,
    generations: int = 100,
    population: int = 10,
    resolution: int = 32,
    seed: int = 0,
    species: int = 3,
    batches: int = 10,
    batch: int = 64,
    samples: int = 5000,
    extractor: Literal['resnet18', 'dinov2', 'inception'] = 'resnet18',
    device: str | torch.device = 'auto',
    inception_weights: str | PathLike[str] | None = None,
    dinov2_weights: str | PathLike[str] | None = None,
    guide_weights: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Coevolve small GANs on a prepared dataset.

    Args:
        data: A prepared directory.
        out: The run directory. Repeating the command resumes the run.
        generations: Number of generations. Raise it to extend a run.
        population: Number of generators, and of discriminators.
        resolution: Image resolution: 16, 32, 64 or 128.
        seed: Random seed.
        species: Target number of species in each population.
        batches: Training steps per pair in each generation.
        batch: Images per step.
        samples: Images per Frechet distance, which is a generator's fitness.
        extractor: Feature extractor of the Frechet distance.
        device: auto, cpu, cuda, cuda:N or mps.
        inception_weights: A local copy of torch-fidelity's Inception weights.
        dinov2_weights: A local copy of timm/vit_small_patch14_dinov2.lvd142m.
        guide_weights: Local backbone weights for offline use: a file, or a directory of <timm name>.safetensors
            files.

    Returns:
        The content of run.json.

    Raises:
        UserError: An argument or an input file is invalid.
    """

def convert(
    source: str | PathLike[str],
    target: str | PathLike[str],
    *,
    half: bool = False,
) -> None:
    """Convert between NVIDIA's .pkl and .safetensors.

    Writing a .pkl needs $STYLEGAN3_DIR.

    Args:
        source: A network file, https URL or run directory, or the name of a network that NVIDIA publishes.
        target: The output file, which must not exist: .safetensors or .pkl.
        half: Store a .safetensors file's weights in fp16.

    Raises:
        UserError: An argument or an input file is invalid.
    """

def info(
    network: str | PathLike[str],
) -> dict[str, Any]:
    """Describe a network file.

    Args:
        network: A network file, https URL or run directory, or the name of a network that NVIDIA publishes.

    Returns:
        The architecture and metadata of the network.

    Raises:
        UserError: An argument or an input file is invalid.
    """

def doctor(
    *,
    download: bool = False,
    also: str | Sequence[str] = (),
) -> dict[str, dict[str, str]]:
    """Check the devices, kernels, pretrained weights and NVIDIA checkout.

    Args:
        download: Download the pretrained weights that the defaults need, for offline use.
        also: Download these weights, for NVIDIA's metrics.

    Returns:
        The status of each component, by section.

    Raises:
        UserError: An argument or an input file is invalid.
    """
