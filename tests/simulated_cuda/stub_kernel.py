"""A replacement for the Triton launcher that makes its operator calls, with one fill in place of the launch."""

import torch

from stylegan3_icso.ops.filtered_lrelu.kernel_args import KernelOutput


def launch_stub_kernel(args):
    for tensor in (args.x, args.scale, args.bias, args.out_scale, args.saved_output):
        if tensor is not None:
            tensor.contiguous()
    planes = args.x.shape[:2]
    y = args.x.new_ones(*planes, args.plan.out_size, args.plan.out_size)
    activation_mask = args.x.new_empty(*planes, dtype=torch.uint16) if args.save_mask else args.activation_mask
    if args.saved_output is None:
        return KernelOutput(y, activation_mask, None)
    strip_sums = args.x.new_empty(*planes, 0, 3, dtype=torch.float32)
    return KernelOutput(y, activation_mask, strip_sums.sum(2).permute(2, 0, 1))
