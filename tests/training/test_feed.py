import torch

from oncofed.training.feed import on_device


def test_an_accelerator_gets_every_batch_in_order_from_its_thread():
    drawn = [(torch.zeros(size, 4, 4, 3), torch.arange(size)) for size in (3, 2, 1)]
    moved = list(on_device(iter(drawn), torch.device("meta")))
    assert [(len(p), len(y), p.device.type, y.device.type) for p, y in moved] == [
        (size, size, "meta", "meta") for size in (3, 2, 1)
    ]
