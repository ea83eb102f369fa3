import json
import shutil

import numpy as np
import pytest
import scipy.stats
import torch
from PIL import Image
from sklearn.metrics.pairwise import polynomial_kernel
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3
from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric
from torch_fidelity.metric_isc import isc_features_to_metric

import stylegan3_icso as icso
from stylegan3_icso.checkpoints.loading import get_labeled_path
from stylegan3_icso.evaluation import feature_extraction, sampling
from stylegan3_icso.evaluation.feature_extraction import FeatureExtractorSet
from stylegan3_icso.features.extractor import FeatureExtractor
from stylegan3_icso.generation.real_features import RealFeatures
from stylegan3_icso.optimizers.registry import OPTIMIZER_CLASSES
from tests.support import CONDITIONAL, Interrupted, inject_write_error, make_texture, read_json_lines

SEARCH_OPTIONS = {"budget": 16, "device": "cpu", "precision": "fp32"}


def write_textures(directory, seeds, size=(32, 32), grain=4):
    directory.mkdir(parents=True)
    for seed in seeds:
        make_texture(seed, size, grain).save(directory / f"{seed:03d}.png")
    return directory


def read_images(directory):
    pixels = np.stack([np.asarray(Image.open(path)) for path in sorted(directory.glob("*.png"))])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2)


class StubInception(FeatureExtractor):
    weights_hash = "stub"

    def __init__(self, device, weights):
        super().__init__(device, "fp32", 32)

    def _compute_features(self, images):
        return images.mean((2, 3))


@pytest.fixture
def split_directory(tmp_path):
    for name, seeds in {"train": range(12), "valid": range(12, 18), "test": range(18, 25)}.items():
        write_textures(tmp_path / "raw" / name, seeds)
    return tmp_path / "raw"


@pytest.fixture
def scored_images(monkeypatch):
    """Records the batches of generated images whose features are extracted."""
    batches = []
    extract = FeatureExtractorSet.extract

    def record_and_extract(self, images):
        batches.append(images)
        return extract(self, images)

    monkeypatch.setattr(FeatureExtractorSet, "extract", record_and_extract)
    return batches


def test_default_report(tiny_checkpoint, prepared_directory, tmp_path):
    report = icso.evaluate(tiny_checkpoint, real=prepared_directory, samples=20, out=tmp_path)
    assert list(report["results"]) == ["fd_dinov2", "kd_dinov2", "precision", "recall", "density", "coverage"]
    low, high = report["intervals"]["fd_dinov2"]
    assert report["floor"]["results"]["fd_dinov2"] < low < report["results"]["fd_dinov2"] < high
    assert report["samples"] == {"generated": 20, "real": 12}
    assert "not the ViT-L/14" in report["protocols"]["fd_dinov2"]["weights"]
    (row,) = read_json_lines(tmp_path / "metric-fd_dinov2.jsonl")
    nvidia_keys = ["results", "metric", "total_time", "total_time_str", "num_gpus", "snapshot_pkl", "timestamp"]
    assert list(row) == [*nvidia_keys, "weights"]
    page = (tmp_path / "report.html").read_text()
    assert f"their Frechet distance is {report['baseline_ratios']['fd_dinov2']:.1f} times" in page
    assert "Generative precision" in page
    assert "the nearest real image" in page


def test_metrics_without_their_inputs_are_rejected(tiny_checkpoint, prepared_directory, tmp_path):
    with pytest.raises(icso.UserError, match="--metrics fd_dinov2: needs --real"):
        icso.evaluate(tiny_checkpoint, out=tmp_path / "out")
    with pytest.raises(icso.UserError, match=r"--metrics eqr50k: .* needs --network"):
        icso.evaluate(images=prepared_directory, metrics="eqr50k", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_changed_real_images_are_not_scored_from_the_cache(tmp_path):
    images = write_textures(tmp_path / "images", range(12))
    real = shutil.copytree(images, tmp_path / "real")
    options = {"images": images, "real": real, "metrics": "fd_dinov2"}
    before = icso.evaluate(out=tmp_path / "before", **options)
    for path in sorted(real.iterdir())[:6]:
        make_texture(99, (32, 32)).save(path)
    after = icso.evaluate(out=tmp_path / "after", **options)
    assert after["results"]["fd_dinov2"] > 100 * before["results"]["fd_dinov2"] + 1
    with pytest.raises(icso.UserError, match="another set of --real images"):
        icso.evaluate(out=tmp_path / "before", **options)


def test_resumed_and_distributed_runs_give_the_same_scores(tiny_checkpoint, tmp_path, monkeypatch):
    options = {"metrics": "eqt_int", "samples": 520, "device": "cpu"}
    with monkeypatch.context() as patch:
        inject_write_error(patch, "1.npz", Interrupted())
        with pytest.raises(Interrupted):
            icso.evaluate(tiny_checkpoint, out=tmp_path / "resumed", **options)
    resumed = icso.evaluate(tiny_checkpoint, out=tmp_path / "resumed", **options)
    distributed = icso.evaluate(tiny_checkpoint, out=tmp_path / "distributed", gpus=2, **options)
    assert distributed["results"] == pytest.approx(resumed["results"], abs=0.01)


def test_evaluate_and_compare_score_the_images_of_gen_poles(
    tiny_checkpoint, prepared_directory, tmp_path, scored_images
):
    options = {"real": prepared_directory, "seed": 3, **SEARCH_OPTIONS}
    icso.generate(tiny_checkpoint, n=12, optimizer="icso", replace_copies=False, out=tmp_path / "dataset", **options)
    expected = read_images(tmp_path / "dataset" / "images")
    options |= {"samples": 12, "metrics": "fd_dinov2"}
    report = icso.evaluate(tiny_checkpoint, optimizer="icso", out=tmp_path / "evaluation", **options)
    assert torch.equal(scored_images[0], expected)
    assert report["generator_calls"] == 12 * 16
    scored_images.clear()
    icso.compare(tiny_checkpoint, optimizers="icso", seeds=1, out=tmp_path / "comparison", **options)
    assert not torch.equal(scored_images[0], expected)  # gaussian
    assert torch.equal(scored_images[1], expected)


def test_raw_data_keeps_the_user_split(tiny_checkpoint, split_directory, tmp_path, monkeypatch):
    read_names = []
    extract = RealFeatures.extract

    def record_and_extract(dataset, *arguments):
        read_names.append({name.partition("/")[0] for name in dataset.names})
        return extract(dataset, *arguments)

    monkeypatch.setattr(RealFeatures, "extract", record_and_extract)
    options = {"real": split_directory, "samples": 8, "metrics": "fd_dinov2", "budget": 2}
    report = icso.compare(tiny_checkpoint, optimizers="icso", seeds=1, out=tmp_path / "compare", **options)
    assert report["samples"]["real"] == 6
    assert read_names == [{"train"}]  # the search's target
    report = icso.evaluate(tiny_checkpoint, out=tmp_path / "evaluate", **options)
    assert report["samples"]["real"] == 6
    assert not any("test" in names for names in read_names)
    assert icso.map_features(tiny_checkpoint, real=split_directory, out=tmp_path / "map")["samples"]["real"] == 12


def test_protocol_name_scores_all_training_and_holdout_images(tiny_checkpoint, split_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(feature_extraction, "Inception", StubInception)
    for module in ("config", "protocols"):
        monkeypatch.setattr(f"stylegan3_icso.evaluation.{module}.PROTOCOL_SAMPLE_COUNT", 10)
    report = icso.evaluate(tiny_checkpoint, real=split_directory, metrics="fid50k_full,fid", out=tmp_path / "out")
    assert report["samples"]["generated"] == 10
    assert {name: protocol["real_count"] for name, protocol in report["protocols"].items()} == {
        "fid50k_full": 18,
        "fid": 6,
    }
    assert report["results"]["fid50k_full"] != report["results"]["fid"]
    assert (tmp_path / "out" / "metric-fid50k_full.jsonl").is_file()


@pytest.mark.parametrize(("metric_name", "expected_counts"), [("fid", [4, 4, 4]), ("fid50k_full", [8, 2, 2])])
def test_protocol_samples_classes_in_real_proportions(metric_name, expected_counts, tmp_path, monkeypatch):
    real = write_textures(tmp_path / "real", range(6))
    labels = [[f"{index:03d}.png", label] for index, label in enumerate([0, 1, 0, 2, 0, 0])]
    (real / "dataset.json").write_text(json.dumps({"labels": labels}))
    class_counts = []
    search_shard = sampling.search_shard

    def count_and_search(sampler, shard, *arguments):
        class_counts.append(shard.class_indices.bincount().tolist())
        return search_shard(sampler, shard, *arguments)

    monkeypatch.setattr(feature_extraction, "Inception", StubInception)
    monkeypatch.setattr(sampling, "search_shard", count_and_search)
    icso.evaluate(CONDITIONAL, real=real, metrics=metric_name, samples=12, out=tmp_path / "out")
    assert class_counts == [expected_counts]


def test_holdout_that_the_network_was_trained_on_is_rejected(training_run, annotated_image_directory, tmp_path):
    icso.prepare(annotated_image_directory, tmp_path / "data", resolution=32, holdout=0.25, crop="center", seed=1)
    for command in (icso.evaluate, icso.compare):
        with pytest.raises(icso.UserError, match="data leakage"):
            command(training_run, real=tmp_path / "data", samples=4, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_run_raw_and_prepared_real_images_give_the_same_scores(
    training_run, prepared_directory, annotated_image_directory, tmp_path
):
    """The run was trained on center crops. By default, the raw images would be tiled, and none held out."""
    sources = {"prepared": prepared_directory, "run": training_run, "raw": annotated_image_directory, "default": None}
    reports = {
        name: icso.evaluate(training_run, real=real, samples=6, metrics="fd_dinov2", out=tmp_path / name)
        for name, real in sources.items()
    }
    for report in reports.values():
        assert report["samples"]["real"] == 12
        assert report["results"] == pytest.approx(reports["prepared"]["results"], rel=0.01)


def test_copies_are_found_in_raw_data_with_the_stored_crop_settings(
    training_run, prepared_directory, annotated_image_directory, tmp_path
):
    icso.generate(training_run, n=6, optimizer="gaussian", out=tmp_path / "dataset")
    training_crops = sorted((prepared_directory / "train").rglob("*.png"))
    for index in (1, 4):
        shutil.copy(training_crops[index], tmp_path / "dataset" / "images" / f"{index:06d}.png")
    report = icso.evaluate(
        images=tmp_path / "dataset", real=annotated_image_directory, metrics="fd_dinov2", out=tmp_path / "out"
    )
    suspects = report["copies"]["suspects"]
    assert [suspect["image"][-10:] for suspect in suspects] == ["000001.png", "000004.png"]
    assert min(suspect["similarity"] for suspect in suspects) > 0.99


def test_inception_metrics_match_torch_fidelity_with_random_weights(tmp_path, monkeypatch):
    weights_path = tmp_path / "weights.pth"
    torch.manual_seed(0)
    with monkeypatch.context() as patch:
        patch.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        torch.save({}, weights_path)
        model = FeatureExtractorInceptionV3("random", ["2048", "logits_unbiased"], str(weights_path)).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    model.fc.weight.data *= 100  # so that the class probabilities differ between images
    torch.save(model.state_dict(), weights_path)
    real = write_textures(tmp_path / "real", range(4), (64, 64), grain=16)
    fake = write_textures(tmp_path / "fake", range(10), (64, 64), grain=2)
    for seed in range(10, 12):
        make_texture(seed, (64, 64), 32).save(fake / f"{seed:03d}.png")

    report = icso.evaluate(
        images=fake, real=real, metrics="fid50k_full,kid,is", inception_weights=weights_path, out=tmp_path / "out"
    )
    actual = report["results"]
    assert list(actual) == ["fid", "kid", "is_mean", "is_std"]
    assert "custom Inception weights" in report["protocols"]["fid"]["weights"]

    with torch.no_grad():
        real_features, _ = model(read_images(real))
        fake_features, logits = model(read_images(fake))
    statistics = [fid_features_to_statistics(features.double()) for features in (real_features, fake_features)]
    for moments, count in zip(statistics, (4, 12), strict=True):
        moments["sigma"] *= (count - 1) / count  # NVIDIA normalizes the covariance by N
    expected_fid = fid_statistics_to_metric(*statistics, verbose=False)["frechet_inception_distance"]
    assert actual["fid"] == pytest.approx(expected_fid, rel=1e-3)

    kernel = polynomial_kernel(torch.cat([real_features, fake_features]).double())
    np.fill_diagonal(kernel, 0)
    expected_kid = kernel[:4, :4].sum() / (4 * 3) + kernel[4:, 4:].sum() / (12 * 11) - 2 * kernel[:4, 4:].mean()
    assert actual["kid"] == pytest.approx(expected_kid, rel=1e-3)

    split_scores = [
        isc_features_to_metric(logits[offset::10], splits=1, shuffle=False)["inception_score_mean"]
        for offset in range(10)
    ]
    assert np.std(split_scores) > 1e-3
    assert actual["is_mean"] - 1 == pytest.approx(np.mean(split_scores) - 1, rel=1e-2)  # 1 is the lowest score
    assert actual["is_std"] == pytest.approx(np.std(split_scores), rel=1e-2)


def test_compare_runs_icso_and_resumes(tiny_checkpoint, prepared_directory, tmp_path, monkeypatch):
    icso_class = OPTIMIZER_CLASSES["icso"]
    ask = icso_class.ask
    ask_calls = []

    def count_and_ask(self, *arguments):
        ask_calls.append(self)
        return ask(self, *arguments)

    monkeypatch.setattr(icso_class, "ask", count_and_ask)
    options = {"real": prepared_directory, "samples": 12, "seeds": 2, "metrics": "fd_dinov2,eqt_int", **SEARCH_OPTIONS}
    report = icso.compare(tiny_checkpoint, out=tmp_path / "whole", **options)
    whole_ask_count = len(ask_calls)
    assert whole_ask_count >= 2
    optimizers = report["optimizers"]
    calls = {name: optimizer["generator_calls"] for name, optimizer in optimizers.items()}
    assert calls == {"gaussian": 12, "ifgsm": 192, "icso": 192}
    assert report["higher_is_better"] == {"fd_dinov2": False, "neighbour_distance_p5": True}
    assert list(report["of_network"]) == ["eqt_int"]

    baseline = optimizers["gaussian"]["results"]["fd_dinov2"]
    for name in ("ifgsm", "icso"):
        result = optimizers[name]["results"]["fd_dinov2"]
        assert not set(result["values"]) & set(baseline["values"])
        test = scipy.stats.ttest_ind(result["values"], baseline["values"], equal_var=False)
        direction = "better" if test.statistic < 0 else "worse"
        assert result["verdict"] == (direction if test.pvalue < 0.05 else "within noise")

    options["optimizers"] = "icso"
    with monkeypatch.context() as patch:
        inject_write_error(patch, "icso-1.json", Interrupted())
        with pytest.raises(Interrupted):
            icso.compare(tiny_checkpoint, out=tmp_path / "resumed", **options)
    ask_calls.clear()
    resumed = icso.compare(tiny_checkpoint, out=tmp_path / "resumed", **options)
    assert not ask_calls  # the populations were saved
    assert resumed["optimizers"]["icso"]["results"] == optimizers["icso"]["results"]


def test_map_of_a_run_with_a_labeled_snapshot_ranks_real_images_first(training_run, prepared_directory, tmp_path):
    run_copy = shutil.copytree(training_run, tmp_path / "run")
    snapshot = max((run_copy / "snapshots").iterdir())
    shutil.copy(snapshot, get_labeled_path(snapshot))
    holdout = prepared_directory / "holdout"
    report = icso.map_features(run_copy, holdout, samples=12, out=tmp_path / "map")
    assert list(report["discriminators"]) == ["run at 0 kimg", "run at 0.016 kimg", "run at 0.032 kimg"]
    with Image.open(tmp_path / "map" / "progress.gif") as animation:
        assert animation.n_frames == 5
    for scores in report["discriminators"].values():
        # Two sets of 12 images can both reach an index of 1, and then coverage decides.
        ranks = {name: (jaccard, scores["coverage"][name]) for name, jaccard in scores["jaccard"].items()}
        assert ranks.pop(str(holdout)) > max(ranks.values())
