import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from stylegan3_icso import UserError
from stylegan3_icso.features import weights as weights_module
from stylegan3_icso.features.backbone import Backbone, BackboneConfig, BackboneFeatureExtractor
from stylegan3_icso.features.resnet import ResNetFeatureExtractor
from stylegan3_icso.features.weights import (
    DINO_NAME,
    DINOV2_NAME,
    RESNET18_NAME,
    RESNET50_NAME,
    find_cached_weights,
    identify_backbone,
    is_resnet18_only,
    load_pretrained,
)

CPU = torch.device("cpu")


def make_images(count, resolution=32):
    rng = torch.Generator().manual_seed(0)
    return torch.randint(0, 256, (count, 3, resolution, resolution), dtype=torch.uint8, generator=rng)


@pytest.fixture(scope="module")
def resnet18():
    return ResNetFeatureExtractor(32, CPU, "fp32")


def test_resnet18_weights_hash_is_the_released_string(resnet18):
    assert resnet18.weights_hash == "resnet18.a1_in1k@64px:1221d8aed63a"


@pytest.mark.parametrize(
    ("name", "stages", "resolution", "model_arguments"),
    [
        (RESNET18_NAME, (1, 3), 64, {}),
        ("efficientnet_b0.ra_in1k", (1, 3), 64, {}),
        (DINOV2_NAME, (0, 2), 70, {"img_size": 70}),
    ],
)
def test_feature_maps_match_timm_and_are_differentiable(name, stages, resolution, model_arguments):
    backbone = Backbone(BackboneConfig(name, 64, stages)).train()
    assert backbone.config.input_resolution == resolution
    images = (make_images(2, resolution) / 127.5 - 1).requires_grad_()
    feature_maps = backbone(images)

    overlay = {"file": str(find_cached_weights(name))}
    model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **model_arguments).eval()
    mean = torch.tensor(model.pretrained_cfg["mean"])[:, None, None]
    std = torch.tensor(model.pretrained_cfg["std"])[:, None, None]
    normalized = ((images.detach() + 1) / 2 - mean) / std
    expected = model.forward_intermediates(normalized, indices=list(stages), intermediates_only=True)
    torch.testing.assert_close(feature_maps, expected, atol=1e-3, rtol=1e-3)
    assert backbone.channels == tuple(feature_map.shape[1] for feature_map in expected)
    assert backbone.reductions == tuple(resolution // feature_map.shape[2] for feature_map in expected)

    feature_maps[-1].square().mean().backward()
    assert images.grad.abs().max() > 0
    assert not any(parameter.requires_grad for parameter in backbone.parameters())


def test_class_tokens_match_timm_and_are_named_in_the_weights_hash():
    backbone = Backbone(BackboneConfig(DINO_NAME, 64, (0, 2), use_class_token=True))
    images = make_images(2, 64) / 127.5 - 1
    overlay = {"file": str(find_cached_weights(DINO_NAME))}
    model = timm.create_model(DINO_NAME, pretrained=True, pretrained_cfg_overlay=overlay, img_size=64).eval()
    block_outputs = []
    for block in model.blocks[0:3:2]:
        block.register_forward_hook(lambda module, inputs, output: block_outputs.append(output[:, 0, :, None, None]))
    model(backbone.input(images))
    torch.testing.assert_close(backbone(images), block_outputs, atol=1e-3, rtol=1e-3)
    assert BackboneConfig.from_weights_hash(backbone.weights_hash) == backbone.config


def test_class_token_of_a_cnn_is_an_error():
    with pytest.raises(UserError, match="has no class token"):
        Backbone(BackboneConfig(RESNET18_NAME, 64, (1,), use_class_token=True))


def test_normalization_comes_from_the_data_config(tmp_path):
    name = "test_resnet.r160_in1k"  # mean and std are 0.5, unlike ImageNet's
    save_file(timm.create_model(name).state_dict(), tmp_path / f"{name}.safetensors")
    backbone = Backbone(BackboneConfig(name, None), weights=tmp_path)
    images = make_images(1) / 127.5 - 1
    torch.testing.assert_close(backbone.input(images), images)


@pytest.mark.parametrize(
    "config",
    [
        BackboneConfig(RESNET18_NAME, 64),
        BackboneConfig("resnet18", 48, (1, 2)),
        BackboneConfig(DINOV2_NAME, 64, (0, 1)),
    ],
)
def test_weights_hash_rebuilds_the_extractor(config):
    original = BackboneFeatureExtractor(config, CPU, "fp32")
    rebuilt = BackboneFeatureExtractor.from_weights_hash(original.weights_hash, CPU, "fp32")
    assert rebuilt.weights_hash == original.weights_hash
    assert torch.equal(rebuilt(make_images(2)), original(make_images(2)))  # also fails on NaN


@pytest.mark.parametrize(
    ("weights_hash", "message"),
    [
        ("hf-hub:someone/model@64px:0123456789ab", "not a backbone weights hash"),
        ("resnet18.a1_in1k@9999px:0123456789ab", "not a backbone weights hash"),
        ("resnet19@64px:0123456789ab", "not the name of a pretrained model"),
        ("resnet18.unknown@64px:0123456789ab", "not the name of a pretrained model"),
        ("resnet18.a1_in1k@64px:stages=2,1:0123456789ab", "must be increasing"),
        ("resnet18.a1_in1k@64px:stages=1,7:0123456789ab", "has no feature stages"),
    ],
)
def test_invalid_weights_hash_raises_user_error(weights_hash, message):
    with pytest.raises(UserError, match=message):
        BackboneFeatureExtractor.from_weights_hash(weights_hash, CPU, "fp32")


def test_out_of_memory_halves_the_batch_size(resnet18, monkeypatch):
    images = make_images(11)
    expected = resnet18(images)
    forward = resnet18.stages.forward
    max_batch_size = 3

    def forward_with_memory_limit(batch):
        if len(batch) > max_batch_size:
            raise torch.OutOfMemoryError
        return forward(batch)

    monkeypatch.setattr(resnet18.stages, "forward", forward_with_memory_limit)
    monkeypatch.setattr(resnet18, "batch_size", 64)
    torch.testing.assert_close(resnet18(images), expected, atol=1e-3, rtol=1e-3)
    assert resnet18.batch_size == 2
    max_batch_size = 0
    with pytest.raises(torch.OutOfMemoryError):
        resnet18(images)


def test_local_weights_are_used_without_the_cache(resnet18, tmp_path, monkeypatch):
    state = load_file(find_cached_weights(RESNET18_NAME))
    state["conv1.weight"] = state["conv1.weight"] * 2
    path = tmp_path / f"{RESNET18_NAME}.safetensors"
    save_file(state, path)
    monkeypatch.setattr(weights_module, "find_cached_weights", lambda name: pytest.fail("the cache was read"))
    from_file = ResNetFeatureExtractor(32, CPU, "fp32", path)
    from_directory = ResNetFeatureExtractor(32, CPU, "fp32", tmp_path)
    assert from_file.weights_hash == from_directory.weights_hash != resnet18.weights_hash
    assert is_resnet18_only(path)
    assert not is_resnet18_only(tmp_path)


@pytest.mark.parametrize("name", [RESNET18_NAME, RESNET50_NAME, DINO_NAME, "resnet34"])
def test_backbone_is_identified_by_its_architecture(name, monkeypatch, tmp_path):
    with torch.device("meta"):
        state = timm.create_model(name).state_dict()
    monkeypatch.setattr("timm.models.load_state_dict", lambda path: state)
    assert identify_backbone(tmp_path) == (None if name == "resnet34" else name)


def test_file_of_one_backbone_is_not_applied_to_another(resnet18):
    dino = Backbone(BackboneConfig(DINO_NAME, 32, (0,)), weights=find_cached_weights(RESNET18_NAME))
    assert dino.channels == (384,)
    dino_path = find_cached_weights(DINO_NAME)
    assert not is_resnet18_only(dino_path)
    assert ResNetFeatureExtractor(32, CPU, "fp32", dino_path).weights_hash == resnet18.weights_hash


def test_invalid_weights_file_is_named(tmp_path):
    path = tmp_path / "model.safetensors"
    with pytest.raises(UserError, match=r"model.safetensors: no such file \(--guide-weights\)"):
        load_pretrained(RESNET18_NAME, path, "--guide-weights")
    path.write_text("<html>")
    with pytest.raises(UserError, match=r"model\.safetensors: does not hold the weights"):
        load_pretrained(RESNET18_NAME, path, "--guide-weights")
