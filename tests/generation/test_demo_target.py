import pytest

import stylegan3_icso as icso
from stylegan3_icso.generation.sampler_factory import SamplerFactory


@pytest.mark.parametrize(("name", "expected_backbone"), [("demo", "vit_small"), ("demo-0.1", "resnet18")])
def test_demo_searches_in_the_features_of_its_stored_target(name, expected_backbone):
    factory = SamplerFactory(icso.load_network(name, "cpu"))
    assert factory.target.weights_hash == factory.extractor.weights_hash
    assert factory.target.weights_hash.startswith(expected_backbone)
