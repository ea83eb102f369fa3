"""Measure whether a rare-class network's images improve a detector, with all training photos or a quarter of them.

DATASET has `annotations.json` in COCO format and `images/`. Both fractions are scored on the same holdout photos, which
for `insulators-coco` are those of the demo network. Finished stages are not repeated.
"""

import json
import shutil
import tempfile
from pathlib import Path

import click

import stylegan3_icso as icso
from tools.tables import format_mean_and_std, print_table

DEMO_PREPARE_OPTIONS = {"resolution": 64, "tile_size": 280, "holdout": 0.25}


def select_photos(dataset, quarter):
    """Return the file names of the "train" and "valid" splits."""
    with tempfile.TemporaryDirectory() as directory:
        prepared_directory = Path(directory, "data")
        icso.prepare(dataset, prepared_directory, **DEMO_PREPARE_OPTIONS)
        records = [json.loads(line) for line in (prepared_directory / "manifest.jsonl").read_text().splitlines()]
    train = [Path(record["source"]).name for record in records if record["fate"] == "train"]
    holdout = [Path(record["source"]).name for record in records if record["fate"] == "holdout"]
    return {"train": train[::4] if quarter else train, "valid": holdout}


def write_split(dataset, file_names, directory):
    """Copy the photos `file_names` of `dataset` to `directory`, with their annotations."""
    coco = json.loads((dataset / "annotations.json").read_text())
    images = [image | {"file_name": Path(image["file_name"]).name} for image in coco["images"]]
    images = [image for image in images if image["file_name"] in file_names]
    image_ids = {image["id"] for image in images}
    annotations = [annotation for annotation in coco["annotations"] if annotation["image_id"] in image_ids]
    directory.mkdir(parents=True)
    for file_name in file_names:
        shutil.copyfile(dataset / "images" / file_name, directory / file_name)
    (directory / "annotations.json").write_text(json.dumps(coco | {"images": images, "annotations": annotations}))


def print_report(report):
    print(f"{report['samples']}, labeler's mAP50 {report['labeler_map50']:.1f}\n")
    rows = []
    for arm_name, metrics in report["results"].items():
        cells = [format_mean_and_std(metric["values"]) for metric in metrics.values()]
        rows.append([arm_name, *cells, metrics["map50"]["verdict"] or ""])
    print_table(["Training data", "mAP50", "mAP50-95", "Verdict"], rows)


@click.command(help=__doc__)
@click.argument("dataset", type=Path)
@click.option("--crop-classes", multiple=True, default=("broken", "pollution-flashover"), show_default=True)
@click.option("--quarter", is_flag=True, help="Train every model on a quarter of the training photos.")
@click.option("--init-from", help="A network that was trained on no other photos of DATASET. [default: random weights]")
@click.option("--resolution", default=64, show_default=True)
@click.option("--tile-size", type=int, help="The smallest crop, in source pixels. [default: the resolution]")
@click.option("--batch", type=int, help="Of the network's training. [default: that of finetune]")
@click.option("--kimg", default=4.0, show_default=True)
@click.option("--labeler-steps", default=1000, show_default=True)
@click.option("--n", default=500, show_default=True)
@click.option("--steps", default=1000, show_default=True, help="Of each detector.")
@click.option("--seeds", default=3, show_default=True)
@click.option("--out", type=Path, required=True)
def main(
    dataset, crop_classes, quarter, init_from, resolution, tile_size, batch, kimg, labeler_steps, n, steps, seeds, out
):
    photo_directory = out / "photos"
    run_directory = out / "run"
    if not photo_directory.exists():
        for split, file_names in select_photos(dataset, quarter).items():
            write_split(dataset, file_names, photo_directory / split)
    if not (run_directory / "best-labelled.safetensors").exists():
        initialization = {"init_from": init_from} if init_from else {"resolution": resolution}
        options = {"crop_classes": crop_classes, "tile_size": tile_size, "batch": batch, "kimg": kimg}
        icso.finetune(photo_directory, run_directory, **options, **initialization)
        icso.train_labeler(run_directory, steps=labeler_steps)
    print_report(icso.utility(run_directory, out=out / "utility", n=n, steps=steps, seeds=seeds))


if __name__ == "__main__":
    main()
