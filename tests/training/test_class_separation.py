import torch

from stylegan3_icso.checkpoints.loading import read_checkpoint
from stylegan3_icso.checkpoints.transfer import change_num_classes
from stylegan3_icso.training.class_separation import separate_classes


def compute_styles(generator, w):
    return torch.cat([layer.affine(w) for layer in [generator.input, *generator.layers, generator.to_rgb]], dim=1)


@torch.no_grad()
def test_classes_differ_in_w_and_keep_their_styles():
    torch.manual_seed(0)
    checkpoint = read_checkpoint("demo")
    generator, _ = change_num_classes(checkpoint.generator, checkpoint.discriminator, 2)
    z = torch.randn(500, generator.spec.z_dim)
    expected = compute_styles(checkpoint.generator, checkpoint.generator.mapping(z, None))
    spread = expected.std(0).norm()
    separate_classes(generator)
    first_w, second_w = (generator.mapping(z, c.expand(len(z), -1)) for c in torch.eye(2))
    assert (first_w - second_w).mean(0).norm() > 0.4 * first_w.std(0).norm()
    for w in (first_w, second_w):
        errors = compute_styles(generator, w) - expected
        assert errors.mean(0).norm() < 0.05 * spread
        assert errors.std(0).norm() < 0.5 * spread
